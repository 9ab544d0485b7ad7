//! Keeps the user's name out of messages, which may quote paths.

/// What to replace, and with what.
pub struct Privacy(Vec<(String, String)>);

impl Privacy {
    pub fn of_user() -> Self {
        let home = std::env::home_dir().unwrap_or_default();
        let names = ["USER", "LOGNAME", "USERNAME"].into_iter().flat_map(std::env::var);
        Self::new(&home.to_string_lossy(), names)
    }

    /// A name is hidden only as a part of a path, since it may be a word such as `amd` or `test`.
    fn new(home: &str, names: impl IntoIterator<Item = String>) -> Self {
        let home = home.trim_end_matches(SEPARATORS);
        let names = names.into_iter().chain(home.rsplit(SEPARATORS).next().map(Into::into));
        let in_paths = names.filter(|name| !name.is_empty()).flat_map(|name| {
            SEPARATORS.map(|separator| (format!("{separator}{name}"), format!("{separator}USER")))
        });
        let whole = (!home.is_empty()).then(|| (home.into(), "~".into()));
        Self(whole.into_iter().chain(in_paths).collect())
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text: String, (private, public)| {
            let mut parts = text.split(private.as_str());
            let first = parts.next().unwrap_or_default().to_owned();
            parts.fold(first, |hidden, rest| {
                let goes_on = rest.starts_with(char::is_alphanumeric);
                hidden + if goes_on { private } else { public } + rest
            })
        })
    }
}

const SEPARATORS: [char; 2] = ['/', '\\'];

#[cfg(test)]
mod tests {
    use super::Privacy;

    #[test]
    fn names_go_from_paths_and_words_stay() {
        let unix = Privacy::new("/home/amd/", ["al".into()]);
        assert_eq!(
            unix.hide("amd: /home/amd/rocm, /scratch/amd, /tmp/al-1 and /opt/amdgpu/alpha"),
            "amd: ~/rocm, /scratch/USER, /tmp/USER-1 and /opt/amdgpu/alpha"
        );
        let windows = Privacy::new(r"C:\Users\Jo Ann", []);
        assert_eq!(
            windows.hide(r#"C:\Users\Jo Ann\x or "C:\\Users\\Jo Ann\\x""#),
            r#"~\x or "C:\\Users\\USER\\x""#
        );
        assert_eq!(Privacy::new("/", [String::new()]).hide("/ and /usr/"), "/ and /usr/");
    }
}
