//! Lines of data for fine-tuning.

use kvern_tools::finetune::Reader;

use super::MODEL;

/// Every example that is accepted has something to learn, after something to learn it from.
pub fn run(input: &[u8]) -> bool {
    let template = MODEL.chat_template().unwrap();
    let reader = Reader {
        model: &MODEL,
        template: template.as_ref(),
        options: Default::default(),
        context: Some(1000),
    };
    let Ok(lines) = reader.read(&String::from_utf8_lossy(input)) else { return false };
    for example in lines.concat() {
        assert!((2..=1001).contains(&example.tokens.len()) && example.learnt.len() == example.tokens.len());
        assert!(!example.learnt[0] && example.learnt[example.learnt.len() - 1]);
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    super::listed(
        r#"[{"text": "Rye"}, {"tools": [{"function": {"name": "f"}}], "messages": [
            {"role": "user", "content": [{"text": "a"}]},
            {"role": "assistant", "weight": 1, "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {}}}]},
            {"role": "tool", "tool_call_id": "1", "content": "b"},
            {"role": "assistant", "reasoning_content": "c", "content": "d"}]}]"#,
    )
}
