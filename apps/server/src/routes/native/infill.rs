//! The prompt that asks a code model for what lies between two texts.

use kvern_text::EncodeOptions;

use super::Prompts;
use crate::controls::Controls;
use crate::fields::Fields;
use crate::request::Input;
use crate::service::Service;
use crate::{Kind, Result};

pub struct Middle;

impl Prompts for Middle {
    fn read(fields: &mut Fields, service: &Service, controls: &mut Controls) -> Result<Input> {
        let tokenizer = service.tokenizer();
        let lacking =
            || Kind::Unsupported.error("this model's vocabulary has no tokens for filling in the middle");
        let marks = tokenizer.infill().ok_or_else(lacking)?;

        // Each text, and the token before it.
        let mut parts: Vec<(Option<u32>, String)> = Vec::new();
        parts.extend(marks.repository.map(|mark| (Some(mark), "project\n".into())));
        for mut extra in fields.objects("input_extra")? {
            let name = extra.get("filename")?.unwrap_or_else(|| String::from("snippet"));
            let gap = if marks.file_separator.is_some() { "" } else { "\n\n" };
            parts.push((marks.file_separator, format!("{gap}{name}\n{}", extra.require::<String>("text")?)));
        }
        parts.extend(marks.file_separator.map(|mark| (Some(mark), "current\n".into())));
        // The prompt is the part of the cursor's line that has been typed.
        let prefix =
            fields.require::<String>("input_prefix")? + &fields.get_or_default::<String>("prompt")?;
        let suffix = fields.require("input_suffix")?;
        parts.extend([
            (Some(marks.prefix), prefix),
            (Some(marks.suffix), suffix),
            (Some(marks.middle), String::new()),
        ]);
        service.check_length(parts.iter().map(|(_, text)| text.len()).sum())?;
        let tokens = parts.iter().flat_map(|(mark, text)| {
            mark.iter().copied().chain(tokenizer.encode(text, EncodeOptions::default()))
        });

        // A model that starts another file has finished this one.
        controls.shown.extend([marks.repository, marks.file_separator, marks.pad].into_iter().flatten());
        controls
            .stop
            .extend(controls.shown.iter().filter_map(|&mark| tokenizer.spelling(mark)).map(String::from));
        Ok(Input::Prompts(vec![tokenizer.with_bos(tokens.collect())]))
    }
}
