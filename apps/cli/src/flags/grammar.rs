//! The flags that hold an answer to a grammar.

use std::path::PathBuf;

use clap::Args;
use kvern_runtime::{Builder, Grammar};

use crate::input;
use crate::outcome::{Failure, Result};

#[derive(Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Constraints")]
pub struct GrammarFlags {
    /// A GBNF grammar that the answer must follow
    #[arg(long, value_name = "GBNF")]
    grammar: Option<String>,
    /// A file that holds such a grammar
    #[arg(long, value_name = "FILE", hide = true)]
    grammar_file: Option<PathBuf>,
    /// A JSON Schema that the answer must fit; {} is any JSON
    #[arg(short, long, value_name = "SCHEMA")]
    json_schema: Option<String>,
    /// A file that holds such a schema [-jf]
    #[arg(long, alias = "jf", value_name = "FILE", hide = true)]
    json_schema_file: Option<PathBuf>,
}

impl GrammarFlags {
    /// The grammar that a flag gives, not yet compiled.
    pub fn grammar(&self) -> Result<Option<Grammar>> {
        let read = |text: &Option<String>, path: &Option<PathBuf>| match path {
            Some(path) => input::read_grammar(path).map(Some),
            None => Ok(text.clone()),
        };
        if let Some(schema) = read(&self.json_schema, &self.json_schema_file)? {
            let schema = serde_json::from_str(&schema)
                .map_err(|error| Failure::Usage(format!("the schema is not valid JSON: {error}")))?;
            return Ok(Some(Grammar::JsonSchema(schema)));
        }
        Ok(read(&self.grammar, &self.grammar_file)?.map(Grammar::Gbnf))
    }

    /// Refuses a faulty one, before the weights are loaded or a chat begins.
    pub fn check(grammar: Option<&Grammar>, builder: &Builder) -> Result {
        let checked = grammar.map_or(Ok(()), |grammar| builder.check_grammar(grammar));
        checked.map_err(|error| Failure::Usage(error.to_string()))
    }
}
