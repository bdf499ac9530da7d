//! How often guesses come true, by how sure their source was of them.

/// The grades of sureness.
pub(super) const GRADES: usize = 6;
/// The weight of the latest outcome in a grade's rate.
const LEARNING: f32 = 0.125;
/// So many guesses at once need no allocation.
const USUAL_GUESSES: usize = 16;

pub(super) struct Odds {
    rates: [f32; GRADES],
    /// The latest guesses with their grades. The last may have been too doubtful to draft, and is learnt from all the
    /// same, so a source that has been given up is taken back once it is right again.
    guesses: Vec<(u32, usize)>,
    /// The position of the first.
    start: usize,
    /// That all of them come true.
    chance: f32,
}

impl Odds {
    pub fn new(priors: [f32; GRADES]) -> Self {
        Self { rates: priors, guesses: Vec::with_capacity(USUAL_GUESSES), start: 0, chance: 1.0 }
    }

    /// Learns from what became of the latest guesses, and returns how many came true. New ones follow `tokens`.
    pub fn settle(&mut self, tokens: &[u32]) -> usize {
        let mut hits = 0;
        for (&(guess, grade), &token) in self.guesses.iter().zip(tokens.iter().skip(self.start)) {
            self.rates[grade] += LEARNING * (f32::from(guess == token) - self.rates[grade]);
            if guess != token {
                break;
            }
            hits += 1;
        }
        self.guesses.clear();
        (self.start, self.chance) = (tokens.len(), 1.0);
        hits
    }

    /// Notes the next guess, and returns the chance that it and those before it all come true.
    pub fn guess(&mut self, token: u32, grade: usize) -> f32 {
        self.guesses.push((token, grade));
        self.chance *= self.rates[grade];
        self.chance
    }
}
