/** The picture that is shown until the visitor brings one. */
export function drawScene(): OffscreenCanvas {
  const [width, height] = [640, 420];
  const canvas = new OffscreenCanvas(width, height);
  const pen = canvas.getContext("2d")!;
  const sky = pen.createLinearGradient(0, 0, 0, height);
  ["#1d2b64", "#b0568c", "#ffb36b", "#ffe9b0"].forEach((colour, index) => sky.addColorStop(index / 4, colour));
  pen.fillStyle = sky;
  pen.fillRect(0, 0, width, height);
  pen.fillStyle = "#fff6d6";
  pen.arc(450, 215, 62, 0, 2 * Math.PI);
  pen.fill();
  ["#8a4f8d", "#553a78", "#2b2a5c", "#141836"].forEach((colour, ridge) => {
    const hills = new Path2D(`M ${width} ${height} H 0`);
    for (let x = 0; x <= width; x += 2) {
      const waves = [1, 2.3, 5.1, 11.7].map((rate) => Math.sin((rate * x) / 95 + 2.4 * ridge * rate) / rate);
      hills.lineTo(x, 250 + 42 * ridge + 26 * waves.reduce((sum, wave) => sum + wave));
    }
    pen.fillStyle = colour;
    pen.fill(hills);
  });
  pen.fillStyle = "#fff";
  pen.font = "bold 64px system-ui, sans-serif";
  pen.fillText("D = A·B", 44, 112);
  return canvas;
}
