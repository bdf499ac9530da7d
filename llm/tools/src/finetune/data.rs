//! From lines of JSON to tokens, and which of those are to be learnt.

use kvern_models::Model;
use kvern_text::{ChatOptions, ChatTemplate, EncodeOptions, Message, Role, Tool, ToolCall};
use serde::Deserialize;
use serde_json::Value;

use crate::Error;

/// The tokens in a piece of a long text, unless the context is given.
const TEXT_PIECE: usize = 512;
/// How many bad lines are named.
const NAMED_FAULTS: usize = 10;

/// One sequence.
#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    /// At least two.
    pub tokens: Vec<u32>,
    /// For each, whether the model is to predict it. The first never is, and the last always.
    pub learnt: Vec<bool>,
}

/// How lines are read.
pub struct Reader<'a> {
    /// The model that is trained.
    pub model: &'a Model,
    /// Its chat template, which conversations need.
    pub template: Option<&'a ChatTemplate>,
    /// That template's switches.
    pub options: ChatOptions,
    /// The most tokens in an example, if fewer than the model's context.
    pub context: Option<usize>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with messages or text")]
struct Line {
    messages: Option<Vec<Turn>>,
    tools: Option<Vec<Wrapped<Function>>>,
    text: Option<String>,
}

/// As in OpenAI's files for fine-tuning.
#[derive(Deserialize)]
#[serde(expecting = "a message with a role")]
struct Turn {
    role: String,
    #[serde(default)]
    content: Value,
    #[serde(alias = "reasoning", alias = "thinking")]
    reasoning_content: Option<String>,
    tool_calls: Option<Vec<Wrapped<Call>>>,
    tool_call_id: Option<String>,
    /// 0 leaves one of the model's turns unlearnt.
    weight: Option<f32>,
}

#[derive(Deserialize)]
struct Wrapped<T> {
    id: Option<String>,
    function: T,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Value,
}

type Read<T> = Result<T, String>;

impl Reader<'_> {
    /// The examples of each line that is not blank. If any is bad, the error names those that are.
    pub fn read(&self, text: &str) -> Result<Vec<Vec<Example>>, Error> {
        let (mut lines, mut faults) = (Vec::new(), Vec::new());
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            match self.line(line) {
                Ok(examples) => lines.push(examples),
                Err(fault) => faults.push(format!("line {number}: {fault}")),
            }
        }
        if faults.len() > NAMED_FAULTS {
            let more = format!("and {} more lines", faults.len() - NAMED_FAULTS);
            faults.splice(NAMED_FAULTS.., [more]);
        }
        match (faults.is_empty(), lines.is_empty()) {
            (true, false) => Ok(lines),
            (true, true) => Err(Error::Training("there are no examples".into())),
            (false, _) => Err(Error::Training(faults.join("\n"))),
        }
    }

    fn line(&self, line: &str) -> Read<Vec<Example>> {
        let parsed = serde_json::from_str(line)
            .map_err(|error| error.to_string().replace("at line 1 column", "at column"));
        let examples = match parsed? {
            Line { messages: Some(turns), tools, text: None } => {
                self.conversation(turns, tools.unwrap_or_default())?
            }
            Line { messages: None, text: Some(text), .. } => self.text(&text),
            _ => return Err("it must have either messages or text".into()),
        };
        let vocabulary = self.model.config().vocabulary as u32;
        if let Some(token) =
            examples.iter().flat_map(|example| &example.tokens).find(|&&token| token >= vocabulary)
        {
            return Err(format!("it has the token {token}, for which the model has no embedding"));
        }
        if examples.is_empty() {
            Err("it has nothing to learn: no text, and no turn of the assistant's".into())
        } else {
            Ok(examples)
        }
    }

    /// The most tokens in an example: those given, or else `usual`, within the model's context.
    fn context_or(&self, usual: usize) -> usize {
        self.context.unwrap_or(usual).min(self.model.config().context_length)
    }

    /// All of it is learnt, and so is its end. Each piece goes on from the last token of the one before.
    fn text(&self, text: &str) -> Vec<Example> {
        let tokenizer = self.model.tokenizer();
        let mut tokens = tokenizer.encode(text, EncodeOptions { add_bos: true, parse_special: true });
        if !text.is_empty() && !tokens.last().is_some_and(|&last| tokenizer.ends_generation(last)) {
            tokens.extend(tokenizer.eos());
        }
        let len = self.context_or(TEXT_PIECE);
        let pieces = (0..tokens.len().saturating_sub(1))
            .step_by(len)
            .map(|start| &tokens[start..tokens.len().min(start + len + 1)]);
        pieces
            .map(|piece| Example {
                tokens: piece.into(),
                learnt: (0..piece.len()).map(|at| at > 0).collect(),
            })
            .collect()
    }

    /// Each of the model's turns is learnt after the prompt that the model would have been given for it. That is one
    /// example for as long as the template leaves earlier turns as they were.
    fn conversation(&self, turns: Vec<Turn>, tools: Vec<Wrapped<Function>>) -> Read<Vec<Example>> {
        let template = self.template.ok_or("the model has no chat template; --chat-template gives it one")?;
        let tool = |Wrapped { function: Function { name, description, parameters }, .. }| Tool {
            name,
            description: description.unwrap_or_default(),
            parameters,
            strict: false,
        };
        let options = ChatOptions { tools: tools.into_iter().map(tool).collect(), ..self.options.clone() };
        let is_learnt =
            Vec::from_iter(turns.iter().map(|turn| turn.role == "assistant" && turn.weight != Some(0.0)));
        let messages: Vec<Message> = turns.into_iter().map(message).collect::<Read<_>>()?;
        let mut examples: Vec<Example> = Vec::new();
        for index in (0..messages.len()).filter(|&index| is_learnt[index]) {
            let mut example = self.turn(template, &messages[..=index], &options)?;
            if let Some(earlier) = examples.pop_if(|earlier| example.tokens.starts_with(&earlier.tokens)) {
                example.learnt.splice(..earlier.learnt.len(), earlier.learnt);
            }
            examples.push(example);
        }
        Ok(examples)
    }

    /// The example in which only the last message is learnt, up to the token that ends it.
    fn turn(&self, template: &ChatTemplate, messages: &[Message], options: &ChatOptions) -> Read<Example> {
        let (tokenizer, before) = (self.model.tokenizer(), &messages[..messages.len() - 1]);
        if before.is_empty() {
            return Err("it starts with the assistant's turn".into());
        }
        let encode = |messages, add_generation_prompt| {
            let options = ChatOptions { add_generation_prompt, ..options.clone() };
            template.encode(tokenizer, messages, &options).map_err(|error| error.to_string())
        };
        let (prompt, mut tokens) = (encode(before, true)?, encode(messages, false)?);
        let start = prompt.iter().zip(&tokens).take_while(|(a, b)| a == b).count().max(1);
        match tokens.iter().rposition(|&token| tokenizer.ends_generation(token)).filter(|&end| end >= start) {
            Some(end) => tokens.truncate(end + 1),
            None => tokens.extend(tokenizer.eos()),
        }
        let context = self.context_or(usize::MAX);
        if tokens.len() > context + 1 {
            return Err(format!("it has {} tokens, and the context holds {context}", tokens.len()));
        }
        if tokens.len() <= start {
            return Err("the chat template leaves the assistant's turn out".into());
        }
        Ok(Example { learnt: (0..tokens.len()).map(|at| at >= start).collect(), tokens })
    }
}

fn message(turn: Turn) -> Read<Message> {
    let role = match &*turn.role {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => Role::Tool,
        other => return Err(format!("the role {other:?} is none of system, user, assistant and tool")),
    };
    if turn.weight.is_some_and(|weight| weight != 0.0 && weight != 1.0) {
        return Err("a message's weight must be 0 or 1".into());
    }
    let call = |Wrapped { id, function: Call { name, arguments } }| {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), String::from);
        ToolCall { id: id.unwrap_or_default(), name, arguments }
    };
    let calls = Vec::from_iter(turn.tool_calls.into_iter().flatten().map(call));
    let content = match &turn.content {
        Value::String(text) => Some(text.clone()),
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str()).collect(),
        Value::Null => (!calls.is_empty()).then(String::new),
        _ => None,
    };
    let content = content.ok_or_else(|| format!("the content of a {} message is not text", turn.role))?;
    let reasoning = turn.reasoning_content.unwrap_or_default();
    Ok(Message { reasoning, calls, call_id: turn.tool_call_id, ..Message::new(role, content) })
}

#[cfg(test)]
mod tests {
    use kvern_models::testing::TinyModel;

    use super::*;

    #[test]
    fn no_conversation_is_longer_than_the_models_context() {
        let folder = tempfile::tempdir().unwrap();
        let tiny = TinyModel { layers: 1, context_length: 8, ..TinyModel::default() };
        let model = Model::open(tiny.write_in(folder.path())).unwrap();
        let template = model.chat_template().unwrap();
        let line = r#"{"messages":[{"role":"user","content":"Hi"},{"role":"assistant","content":"Ho"}]}"#;
        for context in [None, Some(1000), Some(usize::MAX)] {
            let options = ChatOptions::default();
            let reader = Reader { model: &model, template: template.as_ref(), options, context };
            let message = reader.read(line).unwrap_err().to_string();
            assert!(message.ends_with("the context holds 8"), "{message}");
        }
    }
}
