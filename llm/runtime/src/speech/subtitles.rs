//! Segments as the cues of a file of subtitles.

use super::windows::Segment;

/// A format of subtitles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subtitles {
    /// SubRip.
    Srt,
    /// WebVTT.
    Vtt,
}

impl Subtitles {
    /// What a file starts with.
    pub fn header(self) -> &'static str {
        if self == Self::Vtt { "WEBVTT\n\n" } else { "" }
    }

    /// The cue for a segment, which has this number in its file, from 1.
    pub fn cue(self, number: usize, segment: &Segment) -> String {
        // A blank line would end the cue, and an arrow start another.
        let text = Vec::from_iter(segment.text.split_whitespace()).join(" ");
        let [start, end] = [segment.start, segment.end].map(|seconds| self.time(seconds));
        match self {
            Self::Srt => format!("{number}\n{start} --> {end}\n{}\n\n", text.replace("-->", "→")),
            Self::Vtt => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                format!("{start} --> {end}\n{text}\n\n")
            }
        }
    }

    fn time(self, seconds: f64) -> String {
        let (millis, mark) = ((seconds * 1000.0).round() as u64, if self == Self::Srt { ',' } else { '.' });
        format!(
            "{:02}:{:02}:{:02}{mark}{:03}",
            millis / 3_600_000,
            millis / 60_000 % 60,
            millis / 1000 % 60,
            millis % 1000
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cue_has_its_times_and_only_text() {
        let (text, tokens) = (" a --> <b>\n\nc&".into(), Vec::new());
        let segment = Segment {
            start: 1.02,
            end: 3723.5,
            text,
            tokens,
            temperature: 0.0,
            mean_logprob: 0.0,
            no_speech: 0.0,
        };
        assert_eq!(Subtitles::Srt.cue(7, &segment), "7\n00:00:01,020 --> 01:02:03,500\na → <b> c&\n\n");
        assert_eq!(
            Subtitles::Vtt.cue(7, &segment),
            "00:00:01.020 --> 01:02:03.500\na --&gt; &lt;b&gt; c&amp;\n\n"
        );
    }
}
