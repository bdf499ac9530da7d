//! Runs Jinja within bounds on time, memory and output, since a template comes with a downloaded file.
//!
//! minijinja counts steps, and bytes as they are made. It does not see how deep a source or a value nests, nor what
//! it takes to print or compare a value whose parts are shared. [`source`] and [`guards`] add that.

mod costs;
mod environment;
mod guards;
mod json;
mod literals;
mod source;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::error::Error as _;

use minijinja::{AutoEscape, Environment, ErrorKind, Value, machinery};

use crate::{Error, Result};
pub use environment::strftime_now;
pub use literals::Rewrite;

const NAME: &str = "chat template";

/// A step is one instruction or 64 bytes of data. Every render may take this many, and more for its input.
const LEAST_STEPS: u64 = 1 << 18;
/// The renders of one prompt share these. They take about a second, and make 768 MiB at most, as bytes are paid twice.
const MAX_STEPS: u64 = 3 << 23;
const LEAST_PROMPT_BYTES: u64 = 1 << 20;
const MAX_PROMPT_BYTES: u64 = 64 << 20;
/// The most characters that an error repeats of what a template says.
const MAX_CAUSE: usize = 1000;

/// The steps that are left for the renders of one prompt.
pub struct Fuel(Cell<u64>);

impl Default for Fuel {
    fn default() -> Self {
        Self(Cell::new(MAX_STEPS))
    }
}

/// A compiled template.
pub struct Program {
    /// Owns the instructions. It never runs them, as they have no guards yet.
    compiled: Environment<'static>,
    environment: Environment<'static>,
}

impl Program {
    pub fn new(text: &str) -> Result<Self> {
        let compile = || {
            let mut compiled = Environment::empty();
            compiled.set_debug(false);
            compiled.set_syntax(source::syntax()?);
            compiled.add_template_owned(NAME, source::prepare(text)?)?;
            Ok(Self { compiled, environment: environment::new() })
        };
        compile().map_err(failure)
    }

    /// What the template writes, given a map of variables, once `literal` has rewritten each text in its source.
    pub fn run(&self, variables: Value, literal: Rewrite, Fuel(left): &Fuel) -> Result<String> {
        let (steps, most_bytes) = allowance(&variables).map_err(failure)?;
        let steps = steps.min(left.get());
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(steps));
        let template = self.compiled.get_template(NAME).map_err(failure)?;
        let instructions = guards::add(&machinery::get_compiled_template(&template).instructions, literal);
        let (instructions, no_blocks) = (instructions.map_err(failure)?, BTreeMap::new());

        let mut prompt = String::new();
        let mut output = machinery::make_string_output(&mut prompt);
        let outcome = machinery::eval(
            &environment,
            &instructions,
            variables,
            &no_blocks,
            &mut output,
            AutoEscape::None,
        );
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfFuel) {
            left.set(left.get() - steps);
        }
        let (_, state) = outcome.map_err(failure)?;
        left.set(left.get().saturating_sub(state.fuel_levels().map_or(0, |(used, _)| used)));
        if prompt.len() as u64 > most_bytes {
            return Err(Error::Template(format!(
                "it wrote more than the {most_bytes} bytes that its input allows"
            )));
        }
        Ok(prompt)
    }
}

/// The steps that a render may take, and the bytes that it may write.
fn allowance(variables: &Value) -> std::result::Result<(u64, u64), minijinja::Error> {
    let (mut values, mut bytes) = (0, 0);
    costs::walk(variables, &mut |len| {
        (values, bytes) = (values + 1, bytes + len);
        Ok(())
    })?;
    // Gemma 4's and gpt-oss's templates go through the whole conversation for each turn, and others copy all
    // that they have written.
    let turns = variables.get_attr("messages")?.len().unwrap_or(0) as u64;
    let steps = LEAST_STEPS + 256 * values + 4 * bytes + turns * (16 * turns + bytes / 16);
    Ok((steps, (LEAST_PROMPT_BYTES + 256 * values + 8 * bytes).min(MAX_PROMPT_BYTES)))
}

fn invalid(cause: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.into())
}

fn failure(error: minijinja::Error) -> Error {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(environment::Raised(message)) = causes.find_map(|cause| cause.downcast_ref()) {
        return Error::Refused(format!("{message:.MAX_CAUSE$}"));
    }
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes too much time or memory".to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail:.MAX_CAUSE$}"),
        (kind, None) => kind.to_string(),
    };
    Error::Template(error.line().map_or_else(|| cause.clone(), |line| format!("line {line}: {cause}")))
}
