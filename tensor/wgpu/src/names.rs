//! WGSL has no modules, so a shader that holds several kernels gives each one's names a suffix.

use std::collections::HashSet;

/// The names at the top level of some code.
#[derive(Default)]
pub struct Names<'a> {
    /// These count only where they are called, since variables have such names too.
    pub functions: HashSet<&'a str>,
    pub others: HashSet<&'a str>,
}

impl<'a> Names<'a> {
    /// A declaration starts a line.
    pub fn declared_in(code: &'a str) -> Self {
        let mut names = Self::default();
        for (keyword, rest) in code.lines().filter_map(|line| line.split_once(' ')) {
            let name = rest.split(ends_word).next().unwrap_or_default();
            match keyword {
                "fn" => names.functions.insert(name),
                "const" | "alias" | "struct" | "var<workgroup>" | "var<private>" => names.others.insert(name),
                _ => false,
            };
        }
        names
    }

    pub fn suffixed(&self, code: &str, suffix: &str) -> String {
        let mut renamed = String::with_capacity(code.len());
        for piece in code.split_inclusive(ends_word) {
            let (word, end) = piece.split_at(piece.find(ends_word).unwrap_or(piece.len()));
            let is_declared = self.others.contains(word) || end == "(" && self.functions.contains(word);
            let is_field = renamed.ends_with('.');
            renamed.extend([word, if is_declared && !is_field { suffix } else { "" }, end]);
        }
        renamed
    }
}

fn ends_word(letter: char) -> bool {
    !letter.is_ascii_alphanumeric() && letter != '_'
}

#[test]
fn only_what_is_declared_is_renamed() {
    let code = "const N = 2u;\nfn x(x: vec2u) -> u32 { return x.x * N + x.N + max(N, NN); }\n";
    let expected = "const N_1 = 2u;\nfn x_1(x: vec2u) -> u32 { return x.x * N_1 + x.N + max(N_1, NN); }\n";
    assert_eq!(Names::declared_in(code).suffixed(code, "_1"), expected);
}
