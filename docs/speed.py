"""Draws speed.svg, the README's chart, from the tables of performance.md."""

from pathlib import Path

HERE = Path(__file__).parent
# Each bar's label, how its row starts, and the cell of that row that has the ratio.
GROUPS: dict[tuple[str, str], list[tuple[str, str, int]]] = {
    ("CUDA, against cuBLASLt", "#009e73"): [
        ("Layers of real models, bf16 and fp8", "| [`layers`]", 2),
        ("Large products, bf16", "| `large` |", 2),
        ("DeepBench's training shapes, f16", "| The 160", 2),
        ("2:4 sparse weights, against dense", "| `sparse` |", 2),
        ("One row by 4-bit weights, against bf16", "| `quant` | int4, 1×", -2),
        ("Odd sizes, bf16", "| `ragged` |", 2),
    ],
    ("wgpu, against cuBLASLt", "#e69f00"): [
        ("4096³, f32", "| f32 4096³ |", -2),
        ("4096³, f16", "| f16 4096³ |", -2),
        ("One row by 4-bit weights, against bf16", "| bf16 by int4, 1×", -2),
    ],
    ("Chromium, against the better of TensorFlow.js and ONNX Runtime Web", "#56b4e9"): [
        ("4096³, f32", "| f32 4096³ | [k, n]", -2),
        ("4096³, f16", "| f16 4096³ | [k, n]", -2),
        ("One row, f32", "| f32 1×14336×4096 | [k, n]", -2),
        ("Odd sizes, f32", "| f32 4095×4097×4093 | [k, n]", -2),
    ],
}
WIDTH, LEFT, ROW, PER_RATIO = 740, 290, 22, 90


def main() -> None:
    rows = (HERE / "performance.md").read_text(encoding="utf-8").splitlines()
    y, level = 26, LEFT + PER_RATIO
    parts = [f'<text x="16" y="{y}" font-size="15">Speed on an H100: the peer\'s time over anygemm\'s. The line marks 1.</text>']
    for (title, colour), bars in GROUPS.items():
        top = y = y + ROW + 10
        parts.append(f'<text x="16" y="{y}" font-weight="bold">{title}</text>')
        for label, start, cell in bars:
            ratio = next(row for row in rows if row.startswith(start)).split("|")[cell].strip()
            y, length = y + ROW, round(float(ratio) * PER_RATIO)
            parts.append(f'<text x="{LEFT - 10}" y="{y}" text-anchor="end">{label}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{max(LEFT + length, level) + 6}" y="{y}">{ratio}</text>')
        parts.append(f'<path d="M{level} {top + 6}V{y + 7}" stroke="#222"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 20}" font-family="sans-serif" font-size="13">'
    paper = '<rect width="100%" height="100%" rx="8" fill="#fff"/>'
    (HERE / "speed.svg").write_text("\n".join([head, paper, *parts, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    main()
