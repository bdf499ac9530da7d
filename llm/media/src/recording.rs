//! A file of sound, decoded as it is read, to one channel at the rate that speech models take.

use std::fs::File;
use std::io::{Cursor, ErrorKind, Read, Seek};
use std::ops::RangeInclusive;
use std::path::Path;

use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::errors::Error::{DecodeError, IoError, ResetRequired, Unsupported};
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream};

use crate::resampling::Resampling;
use crate::{Error, formats};

const RATES: RangeInclusive<usize> = 1000..=768_000;
/// The packets in a row that may fail. A cut MP3 stream starts with a few that lean on earlier ones.
const MAX_BAD_PACKETS: usize = 8;
/// A program that writes WAV to a pipe cannot go back to give the length, and claims at least this many bytes.
const UNKNOWN_BYTES: u64 = 0x7fff_0000;

/// A WAV, AIFF, MP3, FLAC, Ogg Vorbis or M4A file, or the sound of a video. Its memory does not grow with its length.
pub struct Recording {
    format: Box<dyn FormatReader>,
    track: Track,
    resampling: Option<Resampling>,
    interleaved: Vec<f32>,
    /// The seconds that have been decoded.
    decoded: f64,
    has_ended: bool,
}

struct Track {
    id: u32,
    decoder: Box<dyn AudioDecoder>,
    seconds: Option<f64>,
    /// Whether that length is the file's own word, and no estimate.
    is_exact: bool,
}

impl Recording {
    /// The samples in a second of the result.
    pub const RATE: usize = 16_000;
    /// The longest recording.
    pub const MAX_SECONDS: usize = 24 * 3600;

    /// Reads a file's header.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        if file.is_seekable() {
            file.by_ref().take(64).read_to_end(&mut start)?;
            file.rewind()?;
        }
        let kind = file.is_seekable().then(|| formats::describe(&start)).flatten();
        Self::probe(Box::new(file), kind)
    }

    /// The same for the bytes of a file.
    pub fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        let kind = formats::describe(bytes.as_ref());
        Self::probe(Box::new(Cursor::new(bytes)), kind)
    }

    /// How long it lasts, if its header says.
    pub fn seconds(&self) -> Option<f64> {
        self.track.seconds
    }

    /// Appends to `samples` until they are at least `len`, or the recording ends.
    pub fn fill(&mut self, samples: &mut Vec<f32>, len: usize) -> Result<(), Error> {
        let mut bad_packets = 0;
        while samples.len() < len && !self.has_ended {
            let packet = match self.format.next_packet() {
                Ok(Some(packet)) if packet.track_id != self.track.id => continue,
                Ok(Some(packet)) => packet,
                Ok(None) => return self.end(samples),
                Err(IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => return self.end(samples),
                // One Ogg file may be several, one after the other.
                Err(ResetRequired) => {
                    self.track = Track { is_exact: false, ..Track::of(&*self.format)? };
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            match self.track.decoder.decode(&packet) {
                Ok(sound) => {
                    let (rate, channels) = (sound.spec().rate() as usize, sound.spec().channels().count());
                    sound.copy_to_vec_interleaved(&mut self.interleaved);
                    self.mix(rate, channels.max(1), samples)?;
                    bad_packets = 0;
                }
                Err(DecodeError(_)) if bad_packets < MAX_BAD_PACKETS && !self.track.is_exact => {
                    bad_packets += 1
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// `kind` is what its first bytes show it to be, if they are known to `formats`.
    fn probe(source: Box<dyn MediaSource>, kind: Option<String>) -> Result<Self, Error> {
        // The search for a first MP3 frame can find one in any file.
        if let Some(kind) = kind.as_ref().filter(|kind| kind.contains("picture") || kind.contains("empty")) {
            return Err(Error::SoundFormat(kind.clone()));
        }
        let stream = MediaSourceStream::new(source, Default::default());
        let probed = symphonia::default::get_probe().probe(
            &Default::default(),
            stream,
            Default::default(),
            Default::default(),
        );
        let format = probed.map_err(|error| match error {
            Unsupported(_) => {
                Error::SoundFormat(kind.unwrap_or("not sound in any format that kvern knows".into()))
            }
            error => error.into(),
        })?;
        let track = Track::of(&*format)?;
        if track.seconds.is_some_and(|seconds| seconds > Self::MAX_SECONDS as f64) {
            return Err(Error::TooLong);
        }
        Ok(Self { format, track, resampling: None, interleaved: Vec::new(), decoded: 0.0, has_ended: false })
    }

    /// Passes on the mean of the channels that were just decoded.
    fn mix(&mut self, rate: usize, channels: usize, samples: &mut Vec<f32>) -> Result<(), Error> {
        if !RATES.contains(&rate) {
            return Err(Error::Damaged(format!("it claims {rate} samples a second")));
        }
        if !self.interleaved.iter().all(|sample| sample.abs() < 1e10) {
            return Err(Error::Damaged("it has samples that are no numbers".into()));
        }
        self.decoded += (self.interleaved.len() / channels) as f64 / rate as f64;
        if self.decoded > Self::MAX_SECONDS as f64 {
            return Err(Error::TooLong);
        }
        if let Some(other) = self.resampling.take_if(|resampling| resampling.from != rate) {
            other.finish(samples);
        }
        let means =
            self.interleaved.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32);
        self.resampling.get_or_insert_with(|| Resampling::new(rate, Self::RATE)).push(means, samples);
        Ok(())
    }

    fn end(&mut self, samples: &mut Vec<f32>) -> Result<(), Error> {
        self.has_ended = true;
        self.resampling.take().into_iter().for_each(|resampling| resampling.finish(samples));
        match self.track.seconds.filter(|&seconds| self.track.is_exact && self.decoded + 1.0 < seconds) {
            Some(seconds) => {
                Err(Error::Damaged(format!("it holds {:.0} of its {seconds:.0} seconds", self.decoded)))
            }
            None => Ok(()),
        }
    }
}

impl Track {
    fn of(format: &dyn FormatReader) -> Result<Self, Error> {
        let track = format.default_track(TrackType::Audio);
        let Some((track, codec)) =
            track.and_then(|track| Some((track, track.codec_params.as_ref()?.audio()?)))
        else {
            return Err(Error::SoundFormat("a file with no sound".into()));
        };
        let decoder = symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default());
        let decoder = decoder.map_err(|error| match codec.codec == CODEC_ID_OPUS {
            true => Error::SoundFormat("sound in the Opus codec".into()),
            false => error.into(),
        })?;
        let frames = track.num_frames.filter(|&frames| !is_unknown_length(codec, frames));
        let seconds =
            frames.zip(codec.sample_rate).map(|(frames, rate)| frames as f64 / f64::from(rate.max(1)));
        Ok(Self {
            id: track.id,
            decoder,
            seconds,
            is_exact: ![CODEC_ID_MP3, CODEC_ID_AAC].contains(&codec.codec),
        })
    }
}

fn is_unknown_length(codec: &AudioCodecParameters, frames: u64) -> bool {
    let channels = codec.channels.as_ref().map_or(1, |channels| channels.count()) as u64;
    let bytes = frames.saturating_mul(
        channels * u64::from(codec.bits_per_coded_sample.or(codec.bits_per_sample).unwrap_or(0)) / 8,
    );
    (UNKNOWN_BYTES..=u32::MAX.into()).contains(&bytes)
}
