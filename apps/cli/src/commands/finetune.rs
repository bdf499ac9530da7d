//! `kvern finetune`: trains a LoRA adapter.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use kvern_base::log;
use kvern_devices::free_memory;
use kvern_models::{Adapter, Model};
use kvern_runtime::Builder;
use kvern_store::file_names::CONFIG;
use kvern_tools::finetune::{self, Settings, Trainer};

use crate::flags::values::{above_zero, count, not_negative, positive, real};
use crate::flags::{DeviceFlags, ModelFlags, ProfileFlag, TemplateFlags, ThreadsFlag};
use crate::outcome::{Failure, Result, print};
use crate::output_files::{lacks_folder, spare_inputs};
use crate::{input, interrupt, progress};

const EXAMPLE: &str = "Example:
  kvern finetune model.gguf -f chats.jsonl -o adapter.gguf";

/// How often a line of progress is written. A checkpoint costs more, so it has a flag.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Train a LoRA adapter for a model, quantised or not
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Finetune {
    #[command(flatten)]
    model: ModelFlags,
    /// JSONL whose lines have messages or text; - is standard input
    #[arg(short, long, value_name = "FILE", help_heading = "Training")]
    file: PathBuf,
    /// The adapter: a .gguf file, or else a PEFT folder
    #[arg(short, long, alias = "output-file", value_name = "OUT", help_heading = "Training")]
    output: PathBuf,
    /// Passes over the data [default: 2, or up to 20 to make 100 steps]
    #[arg(long, value_name = "N", value_parser = positive, help_heading = "Training")]
    epochs: Option<usize>,
    /// The highest learning rate [-lr]
    #[arg(long, alias = "lr", value_name = "X", value_parser = above_zero, default_value_t = 3e-4)]
    #[arg(help_heading = "Training")]
    learning_rate: f32,
    /// The adapter's rank
    #[arg(long, value_name = "N", value_parser = positive, default_value_t = 16, help_heading = "Training")]
    #[arg(conflicts_with = "lora")]
    rank: usize,
    /// LoRA's alpha [default: twice the rank]
    #[arg(long, value_name = "X", value_parser = above_zero, conflicts_with = "lora", hide = true)]
    alpha: Option<f32>,
    /// Tokens in a step, unless an example is longer
    #[arg(short, long, value_name = "N", value_parser = positive, default_value_t = 256, help_heading = "Training")]
    batch_size: usize,
    /// The most tokens in an example [default: a whole chat; 512 of a text]
    #[arg(short, long, value_name = "N", value_parser = positive, help_heading = "Training")]
    ctx_size: Option<usize>,
    /// The share of the lines that is held out, up to 100
    #[arg(long, value_name = "P", default_value_t = 0.05, help_heading = "Training")]
    #[arg(value_parser = |text: &str| real(text, 0.0..=0.5, "0 to 0.5"))]
    val_split: f32,
    /// AdamW's weight decay [-wd]
    #[arg(long, alias = "wd", value_name = "X", value_parser = not_negative, default_value_t = 0.0, hide = true)]
    weight_decay: f32,
    /// Seeds the adapter and the order of the examples
    #[arg(short, long, value_name = "N", default_value_t = 0, hide = true)]
    seed: u64,
    /// Keep the examples in their order
    #[arg(long, hide = true)]
    no_shuffle: bool,
    /// Seconds between checkpoints
    #[arg(long, value_name = "N", value_parser = count, default_value_t = 60, hide = true)]
    checkpoint_seconds: usize,
    #[command(flatten, next_help_heading = "Template")]
    template: TemplateFlags,
    #[command(flatten, next_help_heading = "Computing")]
    threads: ThreadsFlag,
    #[command(flatten)]
    device: DeviceFlags,
    #[command(flatten)]
    profile: ProfileFlag,
}

impl Finetune {
    pub fn run(&self) -> Result {
        let rope = Default::default();
        let stored = self.model.stored(&rope, false)?;
        self.check_output(&stored.path)?;
        let mut builder = Builder::new(self.model.open_at(&stored.path, &rope)?.into());
        finetune::check_model(builder.model())?;
        let adapter = self.first_adapter(builder.model(), stored.modelfile.adapter.as_deref())?;
        adapter.check_savable(&self.output, builder.model())?;
        builder.set_modelfile(stored.modelfile)?;
        self.template.apply(&mut builder)?;

        let model = builder.model();
        let reader = finetune::Reader {
            model,
            template: builder.chat_template()?,
            options: self.template.options(),
            context: self.ctx_size,
        };
        let lines = reader.read(&input::read_lines(&self.file)?);
        let lines = lines.map_err(|error| Failure::Failed(format!("{}: {error}", self.file.display())))?;
        let backend = self.device.open(&self.threads.options())?;
        let mut trainer = Trainer::new(model, &*backend, adapter, lines, &self.settings())?;
        self.profile.around(|profile| {
            trainer.profile(profile);
            self.train(&mut trainer)
        })?;

        trainer.adapter()?.save(&self.output, model, &stored.name)?;
        _ = std::fs::remove_file(self.checkpoint());
        print(&format!(
            "{}: an adapter for {}, after {} steps\n",
            self.output.display(),
            stored.name,
            trainer.steps()
        ))
    }

    fn settings(&self) -> Settings {
        Settings {
            epochs: self.epochs,
            learning_rate: self.learning_rate,
            weight_decay: self.weight_decay,
            batch_tokens: self.batch_size,
            held_out: self.val_split,
            shuffle: (!self.no_shuffle).then_some(self.seed),
            free_memory: free_memory(),
        }
    }

    /// Training can take hours, which a mistyped name should not waste.
    fn check_output(&self, model: &PathBuf) -> Result {
        let (out, is_file) = (&self.output, Adapter::is_gguf(&self.output));
        let is_wrong_kind = out.exists() && out.is_dir() == is_file;
        if out.file_name().is_none() || is_wrong_kind || lacks_folder(out) {
            return Err(Failure::Usage(format!("{} is no place for an adapter", out.display())));
        }
        if out.join(CONFIG).exists() {
            return Err(Failure::Usage(format!("{} holds a model: name a new folder", out.display())));
        }
        let adapters = self.model.adapters.paths();
        spare_inputs(out, adapters.iter().chain([model, &self.file]))
    }

    fn first_adapter(&self, model: &Model, came_with: Option<&Path>) -> Result<Adapter> {
        let mut given = self.model.adapters.open(model, &self.model.hub(), came_with)?;
        match (given.pop(), given.is_empty()) {
            (None, _) => Ok(finetune::new_adapter(
                model,
                self.rank,
                self.alpha.unwrap_or(2.0 * self.rank as f32),
                self.seed,
                free_memory(),
            )?),
            (Some((adapter, name, 1.0)), true) => {
                if adapter.changes.values().all(|change| change.scale == 0.0) {
                    return Err(Failure::Failed(format!(
                        "{name} has an alpha of 0, so it can learn nothing"
                    )));
                }
                Ok(adapter)
            }
            _ => Err(Failure::Usage("training can go on from one adapter, given with --lora".into())),
        }
    }

    fn checkpoint(&self) -> PathBuf {
        self.output.components().as_path().with_added_extension("checkpoint")
    }

    fn train(&self, trainer: &mut Trainer) -> Result {
        let (checkpoint, steps) = (self.checkpoint(), trainer.steps());
        if checkpoint.exists() {
            trainer.resume(&checkpoint)?;
            log::info!("going on from step {} in {}", trainer.done(), checkpoint.display());
        }
        interrupt::defer()?;
        interrupt::defer_termination()?;
        let bar = progress::counting("Training", steps, "steps").with_position(trainer.done() as u64);
        report_held_out(trainer)?;
        let (mut saved, mut stretch) = (Instant::now(), Stretch::new());
        while trainer.done() < steps {
            let step = trainer.step()?;
            log::debug!("step {}: loss {}", trainer.done(), step.loss);
            bar.inc(1);
            stretch.add(&step);
            if stretch.started.elapsed() > REPORT_INTERVAL || step.is_milestone {
                stretch.report(trainer.done(), steps);
                step.is_milestone.then(|| report_held_out(trainer)).transpose()?;
                stretch = Stretch::new();
            }
            let is_stopped = interrupt::is_pending();
            if is_stopped || saved.elapsed().as_secs() >= self.checkpoint_seconds as u64 {
                trainer.save(&checkpoint)?;
                saved = Instant::now();
            }
            if is_stopped {
                return Err(Failure::Failed(format!(
                    "stopped after step {}; the same command goes on",
                    trainer.done()
                )));
            }
        }
        Ok(())
    }
}

/// The steps since the last line of progress.
struct Stretch {
    started: Instant,
    tokens: usize,
    losses: Vec<f32>,
}

impl Stretch {
    fn new() -> Self {
        Self { started: Instant::now(), tokens: 0, losses: Vec::new() }
    }

    fn add(&mut self, step: &finetune::Step) {
        self.tokens += step.tokens;
        self.losses.push(step.loss);
    }

    fn report(&self, done: usize, steps: usize) {
        let loss = self.losses.iter().sum::<f32>() / self.losses.len() as f32;
        let rate = self.tokens as f64 / self.started.elapsed().as_secs_f64();
        log::info!("step {done} of {steps}: loss {loss:.4}, {rate:.1} tokens/s");
    }
}

fn report_held_out(trainer: &mut Trainer) -> Result {
    if let Some(loss) = trainer.held_out_loss()? {
        log::info!("held-out loss: {loss:.4}");
    }
    Ok(())
}
