//! Applies the defaults that Ollama keeps with a model.

use std::borrow::Cow;

use kvern_store::{Modelfile, Parameters};

use crate::{Message, Request, Sampling};

pub(crate) fn sampling(parameters: &Parameters, mut sampling: Sampling) -> Sampling {
    for (parameter, setting) in [
        (parameters.temperature.map(|temperature| temperature.max(0.0)), &mut sampling.temperature),
        (parameters.top_p, &mut sampling.top_p),
        (parameters.min_p, &mut sampling.min_p),
        (parameters.typical_p, &mut sampling.typical),
        (parameters.repeat_penalty, &mut sampling.penalties.repeat),
        (parameters.presence_penalty, &mut sampling.penalties.presence),
        (parameters.frequency_penalty, &mut sampling.penalties.frequency),
    ] {
        *setting = parameter.unwrap_or(*setting);
    }
    for (parameter, setting) in
        [(parameters.top_k, &mut sampling.top_k), (parameters.repeat_last_n, &mut sampling.penalties.window)]
    {
        *setting = parameter.map_or(*setting, |count| count.try_into().unwrap_or(usize::MAX));
    }
    Sampling { seed: parameters.seed.and_then(|seed| seed.try_into().ok()), ..sampling }
}

/// Says where an answer ends, unless the request does.
pub(super) fn end_answers(parameters: &Parameters, request: &mut Request) {
    if request.stop.is_empty() {
        request.stop.clone_from(&parameters.stop);
    }
    let limit = parameters.num_predict.and_then(|tokens| tokens.try_into().ok()).filter(|&tokens| tokens > 0);
    request.max_tokens = request.max_tokens.or(limit);
}

/// A conversation with the model's own instructions, unless it starts with some, and its opening turns.
pub(super) fn opened<'m>(modelfile: &Modelfile, messages: &'m [Message]) -> Cow<'m, [Message]> {
    if modelfile.system.is_none() && modelfile.messages.is_empty() {
        return messages.into();
    }
    let (own, rest) =
        messages.split_at(messages.iter().take_while(|message| message.role.instructs()).count());
    let system = modelfile.system.iter().filter(|_| own.is_empty()).map(Message::system);
    let opening = modelfile.messages.iter().map(|turn| match &*turn.role {
        "system" => Message::system(&turn.content),
        "assistant" => Message::assistant(&turn.content),
        _ => Message::user(&turn.content),
    });
    system.chain(own.iter().cloned()).chain(opening).chain(rest.iter().cloned()).collect()
}
