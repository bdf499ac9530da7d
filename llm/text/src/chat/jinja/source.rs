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

pub fn syntax() -> Result<SyntaxConfig, Error> {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()
}

pub fn prepare(source: &str) -> Result<String, Error> {
    if source.len() > MAX_BYTES {
        return Err(too_large(format!("it is longer than {MAX_BYTES} bytes")));
    }
    // Jinja reads every line ending as a line feed.
    let source = without_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
    check_chains(&source)?;
    Ok(source)
}

/// `{% generation %}` marks the text to train on. A block that always runs trims white space alike.
fn without_generation_tags(source: &str) -> String {
    let tags = Regex::new(r"(?-u)\{%[-+]?\s*(?:end)?generation\s*[-+]?%\}").expect("a built-in pattern");
    let mut result = String::new();
    let mut copied = 0;
    for found in tags.find_iter(source) {
        result += &source[copied..found.start()];
        result += &source[found.range()].replace("endgeneration", "endif").replace("generation", "if true");
        copied = found.end();
    }
    result + &source[copied..]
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
