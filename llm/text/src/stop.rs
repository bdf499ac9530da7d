//! Ends generated text at a stop string, however the text is cut into pieces.

/// Passes text on up to the first stop string, and holds back whatever could still become one.
///
/// The first stop string is the one that is complete earliest, and the longest of those. So the text
/// that comes out does not depend on the pieces that went in.
///
/// ```
/// let mut filter = kvern_text::StopFilter::new(["END"]);
/// assert_eq!(filter.push("The E"), "The ");
/// assert_eq!(filter.push("ND is near"), "");
/// assert_eq!(filter.stopped(), Some("END"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct StopFilter {
    stops: Vec<String>,
    held: String,
    /// For each byte of that, whether it is to be passed on.
    is_seen: Vec<bool>,
    stopped: Option<usize>,
}

impl StopFilter {
    /// A filter for these stop strings. Empty ones are left out.
    pub fn new(stops: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let stops = stops.into_iter().map(Into::into).filter(|stop| !stop.is_empty()).collect();
        Self { stops, ..Self::default() }
    }

    /// Takes the next piece, and returns the text that is now certain. After a stop that is nothing.
    pub fn push(&mut self, text: &str) -> String {
        self.take(text, true)
    }

    /// The same for a control token's spelling, which may be part of a stop string but is never passed on.
    pub(crate) fn push_unseen(&mut self, spelling: &str) -> String {
        self.take(spelling, false)
    }

    fn take(&mut self, text: &str, is_seen: bool) -> String {
        if self.stopped.is_some() {
            return String::new();
        }
        for character in text.chars() {
            self.held.push(character);
            self.is_seen.resize(self.held.len(), is_seen);
            let complete =
                self.stops.iter().enumerate().filter(|(_, stop)| self.held.ends_with(stop.as_str()));
            if let Some((start, index)) =
                complete.map(|(index, stop)| (self.held.len() - stop.len(), index)).min()
            {
                self.stopped = Some(index);
                let text = self.release(start);
                self.finish();
                return text;
            }
        }
        let may_stop = |&start: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let certain = self.held.char_indices().map(|(start, _)| start).find(may_stop);
        self.release(certain.unwrap_or(self.held.len()))
    }

    fn release(&mut self, len: usize) -> String {
        let seen = self.held[..len].char_indices().filter(|&(at, _)| self.is_seen[at]);
        let text = seen.map(|(_, character)| character).collect();
        self.held.drain(..len);
        self.is_seen.drain(..len);
        text
    }

    pub(crate) fn strings(&self) -> impl Iterator<Item = &str> {
        self.stops.iter().map(String::as_str)
    }

    /// Ends the text with one of the stop strings, unless another has ended it.
    pub(crate) fn stop_at(&mut self, string: &str) {
        self.stopped = self.stopped.or(self.stops.iter().position(|stop| stop == string));
    }

    /// The stop string that ended the text, if one has.
    pub fn stopped(&self) -> Option<&str> {
        self.stopped.map(|index| self.stops[index].as_str())
    }

    /// Returns what was held back, once no more text will come.
    pub fn finish(&mut self) -> String {
        self.release(self.held.len())
    }
}
