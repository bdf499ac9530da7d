//! Checks finished tool calls against their schemas, where no grammar could hold them to those.

use std::sync::OnceLock;

use kvern_text::Tool;

use crate::validator::Validator;
use crate::{Error, schema};

/// The validators of some tools, each of which is built when a call first needs it.
///
/// A grammar enforces only what it can of a strict tool's schema, and nothing of a call that lacks its tags.
pub struct CallChecker {
    /// A schema that cannot be validated has no validator. If its tool is strict, the grammar enforces all of it.
    tools: Vec<(Tool, OnceLock<Option<Validator>>)>,
}

impl CallChecker {
    /// A checker of calls to `tools`.
    pub fn new(tools: &[Tool]) -> Self {
        Self { tools: tools.iter().map(|tool| (tool.clone(), OnceLock::new())).collect() }
    }

    /// Whether `name` is that of a strict tool.
    pub fn is_strict(&self, name: &str) -> bool {
        self.tools.iter().any(|(tool, _)| tool.strict && tool.name == name)
    }

    /// Says how a call's `arguments` break its tool's schema, if they do. It can take half a second.
    pub fn check(&self, name: &str, arguments: &str) -> Result<(), Error> {
        let Some((tool, validator)) = self.tools.iter().find(|(tool, _)| tool.name == name) else {
            return Ok(());
        };
        let validator = validator.get_or_init(|| schema::validator(&tool.parameters).ok());
        let checked = validator.as_ref().map_or(Ok(()), |validator| validator.check(arguments.as_bytes()));
        checked.map_err(|reason| Error(format!("in a call to the tool {name:?}, {reason}")))
    }
}
