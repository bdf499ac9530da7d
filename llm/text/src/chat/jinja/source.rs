//! Makes a template's text fit for minijinja's compiler, which recurses along each chain of operators or `elif`.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, ErrorKind};
use regex_automata::meta::Regex;

// Each is over ten times what published templates need.
const MAX_BYTES: usize = 256 << 10;
const MAX_TAG_PARTS: usize = 500;
const MAX_ELIFS: usize = 200;
const MAX_NAME_BYTES: usize = 256;

/// Patterns for what minijinja lacks, and what does the same.
const REWRITES: [(&str, &str); 4] = [
    // These tags mark the text to train on. A block that always runs trims white space alike.
    (r"\{%([-+]?)\s*generation\s*([-+]?)%\}", "{%$1 if true $2%}"),
    (r"\{%([-+]?)\s*endgeneration\s*([-+]?)%\}", "{%$1 endif $2%}"),
    // Lists cannot be changed, but a namespace can be given another. Kimi's templates keep a queue so.
    (r"set _ = (\w+\.\w+)\.append\((\w+)\)(\s*-?%\})", "set $1 = ($1 + [$2]) | list$3"),
    (r"set (\w+) = (\w+\.\w+)\.pop\(0\)(\s*-?%\})", "set $1 = ${2}[0] %}{% set $2 = ${2}[1:] | list$3"),
];

pub fn syntax() -> Result<SyntaxConfig, Error> {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()
}

pub fn prepare(source: &str) -> Result<String, Error> {
    if source.len() > MAX_BYTES {
        return Err(too_large(format!("it is longer than {MAX_BYTES} bytes")));
    }
    // Jinja reads every line ending as a line feed.
    let source = rewritten(source.replace("\r\n", "\n").replace('\r', "\n"));
    check_chains(&source)?;
    Ok(source)
}

fn rewritten(source: String) -> String {
    REWRITES.iter().fold(source, |source, (pattern, replacement)| {
        let pattern = Regex::new(&format!("(?-u){pattern}")).expect("a built-in pattern");
        let (mut result, mut copied) = (String::new(), 0);
        for groups in pattern.captures_iter(&source) {
            let found = groups.get_match().expect("only matches are given");
            result += &source[copied..found.start()];
            groups.interpolate_string_into(&source, replacement, &mut result);
            copied = found.end();
        }
        result + &source[copied..]
    })
}

fn check_chains(source: &str) -> Result<(), Error> {
    let (mut parts, mut elifs) = (0, 0);
    // The compiler stops at the same fault as the lexer, and explains it.
    for (token, _) in tokenize(source, false, syntax()?).map_while(Result::ok) {
        match token {
            Token::BlockStart | Token::VariableStart => parts = 0,
            Token::Ident("elif") => elifs += 1,
            Token::Ident(name) if name.len() > MAX_NAME_BYTES => {
                return Err(too_large(format!("a name is longer than {MAX_NAME_BYTES} bytes")));
            }
            Token::TemplateData(_) | Token::BlockEnd | Token::VariableEnd | Token::Comma | Token::Colon => {}
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => {}
            _ => parts += 1,
        }
        if parts > MAX_TAG_PARTS {
            return Err(too_large(format!(
                "a tag has more than {MAX_TAG_PARTS} names, operators and brackets"
            )));
        }
        if elifs > MAX_ELIFS {
            return Err(too_large(format!("it has more than {MAX_ELIFS} elif tags")));
        }
    }
    Ok(())
}

fn too_large(cause: String) -> Error {
    Error::new(ErrorKind::SyntaxError, cause)
}
