//! `kvern transcribe`: the text of recordings.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use kvern_runtime::{Listening, Recording, Segment, Subtitles, Transcriber, Transcription};
use serde_json::json;

use crate::flags::{CacheTypeFlags, DeviceFlags, ModelFlags, OverrideFlag, ThreadsFlag};
use crate::outcome::{Failure, Result, harmless, print};
use crate::progress;

const EXAMPLES: &str = "Examples:
  kvern transcribe openai/whisper-base interview.m4a
  kvern transcribe openai/whisper-small talk.mp3 --translate --format srt > talk.srt";

/// Write down the speech in recordings, with Whisper
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Transcribe {
    /// A GGUF file, a safetensors folder, or a hub name: owner/name
    model: PathBuf,
    /// WAV, AIFF, MP3, FLAC, Ogg Vorbis or M4A
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// txt, srt, vtt, or json with a line for each file
    #[arg(long, value_name = "FORMAT", default_value = "txt", hide_possible_values = true)]
    format: Format,
    /// The code of what is spoken, such as de [default: detected]
    #[arg(short, long, value_name = "CODE")]
    language: Option<String>,
    /// Write English, whatever is spoken [-tr]
    #[arg(long, alias = "tr")]
    translate: bool,
    /// Text whose style and spelling of names to follow
    #[arg(short, long, value_name = "TEXT")]
    prompt: Option<String>,
    #[command(flatten, next_help_heading = "Computing")]
    threads: ThreadsFlag,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    cache_types: CacheTypeFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Txt,
    Srt,
    Vtt,
    Json,
}

impl Transcribe {
    pub fn run(&self) -> Result {
        if self.files.len() > 1 && self.format.subtitles().is_some() {
            return Err(Failure::Usage("subtitles are for one recording at a time".into()));
        }
        // A mistake in the last name must not cost the hours before it. A pipe can be read only once.
        let mut files = self.files.iter().filter(|file| file.is_file() || !file.exists());
        files.try_for_each(|file| open(file).map(drop))?;

        let (backend, overrides) = (self.device.open(&self.threads.options())?, OverrideFlag::default());
        let model = overrides.model(&ModelFlags::find(&self.model, &overrides)?)?;
        let transcriber = Transcriber::load(model, &*backend, self.cache_types.options().key_type)?;
        let listening = Listening {
            language: self.language.clone(),
            translate: self.translate,
            prompt: self.prompt.clone().unwrap_or_default(),
            temperature: 0.0,
        };
        for file in &self.files {
            let recording = open(file)?;
            let seconds = recording.seconds();
            self.write(file, seconds, transcriber.transcribe(recording, &listening)?)?;
        }
        Ok(())
    }

    /// Prints each window's text as it comes, but for JSON.
    fn write(&self, file: &Path, seconds: Option<f64>, mut transcription: Transcription) -> Result {
        let (name, subtitles) = (file.display().to_string(), self.format.subtitles());
        let bar = progress::counting(&name, seconds.unwrap_or(0.0) as usize, "seconds");
        if self.format == Format::Txt && self.files.len() > 1 {
            print(&format!("==> {} <==\n", harmless(&name)))?;
        }
        print(subtitles.map_or("", Subtitles::header))?;
        let mut segments: Vec<Segment> = Vec::new();
        while let Some(window) = transcription.next() {
            for segment in window.map_err(|error| Failure::Failed(format!("{name}: {error}")))? {
                let text = match subtitles {
                    Some(subtitles) => subtitles.cue(segments.len() + 1, &segment),
                    None if self.format == Format::Txt => format!("{}\n", segment.text.trim()),
                    None => String::new(),
                };
                progress::make_room(|| print(&harmless(&text)))?;
                segments.push(segment);
            }
            bar.set_position(transcription.seconds_done() as u64);
        }
        drop(bar);
        if self.format != Format::Json {
            return Ok(());
        }
        let timed = |it: &Segment| json!({ "start": it.start, "end": it.end, "text": it.text.trim() });
        let transcript = json!({
            "file": name,
            "language": transcription.language(),
            "duration": transcription.seconds_done(),
            "text": String::from_iter(segments.iter().map(|segment| &*segment.text)).trim(),
            "segments": Vec::from_iter(segments.iter().map(timed)),
        });
        print(&format!("{transcript}\n"))
    }
}

impl Format {
    fn subtitles(self) -> Option<Subtitles> {
        match self {
            Self::Srt => Some(Subtitles::Srt),
            Self::Vtt => Some(Subtitles::Vtt),
            Self::Txt | Self::Json => None,
        }
    }
}

fn open(file: &Path) -> Result<Recording> {
    Recording::open(file).map_err(|error| Failure::Failed(format!("cannot read {}: {error}", file.display())))
}
