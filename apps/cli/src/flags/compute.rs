//! The flags that choose where and how a model is computed.

use std::sync::Once;

use clap::Args;
use kvern_base::log;
use kvern_devices::{DeviceChoice, DeviceOptions, SharedThreads};
use kvern_engine::{Offload, Options};
use kvern_models::RopeOverrides;
use kvern_plan::Backend;

use super::values::{Limit, above_zero, positive};
use super::{CacheTypeFlags, ThreadsFlag};
use crate::outcome::Result;

/// Under this name, clap takes the list as one value.
type Shares = Vec<f64>;

#[derive(Args)]
pub struct DeviceFlags {
    /// auto, cpu, cuda, metal or vulkan [-dev]
    #[arg(long, alias = "dev", value_name = "D", value_parser = device, default_value = "auto")]
    device: (DeviceChoice, Option<usize>),
    /// The last layers to run on a GPU; by default, as many as fit [-ngl]
    #[arg(long, aliases = ["ngl", "n-gpu-layers"], value_name = "N", value_parser = gpu_layers)]
    gpu_layers: Option<Limit>,
    /// Keep the experts of the first layers on the CPU [-ncmoe]
    #[arg(long, alias = "ncmoe", value_name = "N")]
    n_cpu_moe: Option<usize>,
    /// Keep all experts on the CPU [-cmoe]
    #[arg(long, alias = "cmoe")]
    cpu_moe: bool,
    /// Share the layers among GPUs in proportions such as 3,1 [-ts]
    #[arg(long, alias = "ts", value_name = "LIST", value_parser = shares)]
    tensor_split: Option<Shares>,
    /// The one GPU to use, by its number in `kvern devices` [-mg]
    #[arg(long, alias = "mg", value_name = "N", hide = true)]
    main_gpu: Option<usize>,
    /// Rules such as exps=CPU, of which kvern follows those that keep experts on the CPU [-ot]
    #[arg(long, alias = "ot", value_name = "RULE", hide = true)]
    override_tensor: Vec<String>,
    /// Read weights from the file, as if they did not fit in memory [-nr]
    #[arg(long, alias = "nr", overrides_with = "repack", hide = true)]
    no_repack: bool,
    /// Pack weights in memory even if they seem not to fit
    #[arg(long, hide = true)]
    repack: bool,
}

impl DeviceFlags {
    /// Starts the device.
    pub fn open(&self, options: &DeviceOptions) -> Result<Box<dyn Backend>> {
        let repack = (self.repack || self.no_repack).then_some(self.repack);
        let layers = self.gpu_layers.as_ref().and_then(|layers| layers.0);
        let placement = Some(Offload { layers, cpu_experts: self.cpu_experts() }.placement());
        let device = match (self.device.0, layers) {
            (DeviceChoice::Auto, Some(0)) => DeviceChoice::Cpu,
            (device, _) => device,
        };
        // In llama.cpp, -mg does nothing once layers are shared out.
        let number = self.device.1.or(self.main_gpu.filter(|_| self.tensor_split.is_none()));
        let shares = self.tensor_split.clone().unwrap_or_default();
        let backend = kvern_devices::open(
            device,
            &DeviceOptions { repack, placement, shares, number, ..options.clone() },
        )?;
        log::debug!("running on {} with {} threads", backend.name(), options.thread_count());
        // `bench` opens a device for each number of threads.
        static WARNINGS: Once = Once::new();
        WARNINGS.call_once(|| {
            if backend.name() == DeviceChoice::Cpu.name() && layers.is_some_and(|layers| layers > 0) {
                log::warn!("ignoring -ngl, as every layer runs on the {}", backend.name());
            }
            if let Some(rule) = self.override_tensor.iter().find(|rule| !keeps_experts_on_cpu(rule)) {
                log::warn!("ignoring -ot {rule}, as kvern follows only rules that keep experts on the CPU");
            }
        });
        Ok(backend)
    }

    /// How many layers keep their experts on the CPU. A rule that names only some gets all, which is sure to fit.
    fn cpu_experts(&self) -> usize {
        let all = self.cpu_moe || self.override_tensor.iter().any(|rule| keeps_experts_on_cpu(rule));
        if all { usize::MAX } else { self.n_cpu_moe.unwrap_or(0) }
    }
}

fn keeps_experts_on_cpu(rule: &str) -> bool {
    rule.contains("exps") && rule.ends_with("=CPU")
}

/// Also takes llama.cpp's words for every layer that fits.
fn gpu_layers(text: &str) -> std::result::Result<Limit, String> {
    match text {
        "auto" | "all" | "-1" | "-2" => Ok(Limit(None)),
        _ => text
            .parse()
            .map(|layers| Limit(Some(layers)))
            .map_err(|_| "it is a number of layers, auto or all".into()),
    }
}

/// Also takes llama-bench's slashes.
fn shares(text: &str) -> std::result::Result<Shares, String> {
    let share = |text: &str| text.trim().parse().ok().filter(|share: &f64| (0.0..1e30).contains(share));
    text.split([',', '/'])
        .map(share)
        .collect::<Option<_>>()
        .ok_or("it is a list of numbers from 0, such as 3,1".into())
}

/// Also takes llama.cpp's `none` and numbered names such as `CUDA0`.
fn device(text: &str) -> std::result::Result<(DeviceChoice, Option<usize>), String> {
    let kind = text.trim_end_matches(|character: char| character.is_ascii_digit());
    let number = Some(&text[kind.len()..]).filter(|digits| !digits.is_empty()).map(str::parse).transpose();
    Ok((
        if kind == "none" { DeviceChoice::Cpu } else { kind.parse()? },
        number.map_err(|_| "its number is too large")?,
    ))
}

#[derive(Args)]
#[command(next_help_heading = "Computing")]
pub struct ComputeFlags {
    #[command(flatten)]
    threads: ThreadsFlag,
    #[command(flatten)]
    device: DeviceFlags,
    /// The most tokens in a step; -b can lower it [-ub]
    #[arg(long, alias = "ub", value_name = "N", value_parser = positive, default_value_t = Options::default().chunk)]
    ubatch_size: usize,
    #[arg(short, long, value_parser = positive, hide = true)]
    batch_size: Option<usize>,
    #[command(flatten)]
    cache_types: CacheTypeFlags,
    /// Replace the model's RoPE scaling: none, linear or yarn
    #[arg(long, value_name = "KIND", value_parser = ["none", "linear", "yarn"], hide = true)]
    rope_scaling: Option<String>,
    /// Stretch the context by this factor
    #[arg(long, value_name = "X", value_parser = above_zero, overrides_with = "rope_freq_scale", hide = true)]
    rope_scale: Option<f32>,
    /// Stretch it by one over this factor
    #[arg(long, value_name = "X", value_parser = above_zero, hide = true)]
    rope_freq_scale: Option<f32>,
    /// Replace the base of RoPE's frequencies
    #[arg(long, value_name = "X", value_parser = above_zero, hide = true)]
    rope_freq_base: Option<f32>,
    /// The context before YaRN stretches it
    #[arg(long, value_name = "N", hide = true)]
    yarn_orig_ctx: Option<u32>,
}

impl ComputeFlags {
    pub fn backend(&self) -> Result<Box<dyn Backend>> {
        self.device.open(&self.threads.options())
    }

    pub fn backend_sharing(&self, threads: &SharedThreads) -> Result<Box<dyn Backend>> {
        self.device.open(&DeviceOptions { shared_threads: Some(threads.clone()), ..self.threads.options() })
    }

    /// For another back end on the CPU.
    pub fn cpu_options(&self) -> DeviceOptions {
        self.threads.options()
    }

    pub fn options(&self) -> Options {
        let chunk = self.ubatch_size.min(self.batch_size.unwrap_or(usize::MAX));
        Options { chunk, ..self.cache_types.options() }
    }

    pub fn rope(&self) -> RopeOverrides {
        RopeOverrides {
            scaling: self.rope_scaling.clone(),
            factor: self.rope_scale.or(self.rope_freq_scale.map(f32::recip)),
            base: self.rope_freq_base,
            original_context: self.yarn_orig_ctx.filter(|&tokens| tokens > 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    #[test]
    fn only_a_rule_that_sends_experts_to_the_cpu_keeps_them_there() {
        for (rule, layers) in [(".ffn_.*_exps.=CPU", usize::MAX), ("exps=CUDA0", 3), ("attn=CPU", 3)] {
            let command = DeviceFlags::augment_args(Command::new("kvern"));
            let matches = command.get_matches_from(["kvern", "--ncmoe=3", "--ot", rule]);
            assert_eq!(DeviceFlags::from_arg_matches(&matches).unwrap().cpu_experts(), layers, "{rule}");
        }
    }
}
