//! Small GGUF files, for the tests of this crate and of the command.

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn entry(key: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(key), &kind.to_le_bytes()[..], value].concat()
}

/// The start of an array.
pub fn array(kind: u32, count: u64) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes()].concat()
}

pub fn tensor(name: &str, extents: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let (axes, extents) = ((extents.len() as u32).to_le_bytes(), bytemuck::cast_slice(extents));
    [&string(name), &axes[..], extents, &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// Its data has 32 ones in f32, and then a row of Q8_0 that is 32 times −1.5.
pub fn file(entries: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let counts = [tensors.len(), entries.len()].map(|it| (it as u64).to_le_bytes());
    let mut file =
        [b"GGUF\x03\0\0\0", counts.as_flattened(), &entries.concat(), &tensors.concat()].concat();
    file.resize(file.len().next_multiple_of(32), 0);
    [&file, bytemuck::cast_slice(&[1.0_f32; 32]), &[0x00, 0x38], &[-3_i8 as u8; 32]].concat()
}

pub fn sound() -> Vec<u8> {
    let tokens = entry("tokens", 9, &[array(8, 2), string("a"), string("bc")].concat());
    file(&[tokens], &[tensor("x", &[32], 0, 0), tensor("w", &[32, 1], 8, 128)])
}
