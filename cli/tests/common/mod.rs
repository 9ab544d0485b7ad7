//! Runs the command in a folder of its own.

#![allow(dead_code)]

use std::process::{Command, Output};

use tempfile::TempDir;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    pub fn files(&self) -> usize {
        self.0.path().read_dir().unwrap().count()
    }

    /// On the CPU, unless the words name another backend.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anygemm"));
        command.args(words.split_whitespace()).current_dir(self.0.path()).env_remove("RUST_LOG");
        command.env("ANYGEMM_BACKEND", "cpu").env("ANYGEMM_TUNING", "tuning.json");
        command
    }

    /// Standard output and standard error of a call that must end with `code`.
    pub fn run(&self, words: &str, code: i32) -> [String; 2] {
        finished(self.command(words).output().unwrap(), code)
    }

    pub fn json(&self, words: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{words} --json"), 0)[0]).unwrap()
    }

    pub fn fails(&self, words: &str, code: i32, cause: &str) {
        let [_, errors] = self.run(words, code);
        assert!(errors.contains(cause), "`{words}` said: {errors}");
    }
}

pub fn finished(output: Output, code: i32) -> [String; 2] {
    let text = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(code), "{text:?}");
    text
}
