//! The thread that runs the model.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use kvern_base::failure;
use kvern_engine::{Job, JobId, Scheduler};
use kvern_plan::Profile;

use crate::output::Output;
use crate::{Error, Event, Load, Stats, Update};

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Takes a request's updates, on the worker thread.
pub(crate) type Sink = Box<dyn FnMut(Update) + Send>;

pub(crate) enum Command {
    Submit {
        request: u64,
        jobs: Vec<(Job, Output)>,
        sink: Sink,
    },
    Cancel(u64),
    /// The last updates of an answer that has been validated.
    Finish(JobId, Vec<Update>),
    Profile(Option<Profile>),
    /// A part of a picture has been encoded.
    Wake,
    Stop,
}

pub(crate) struct Worker {
    scheduler: Scheduler,
    requests: HashMap<u64, Active>,
    load: Arc<Mutex<Load>>,
    /// The way to its own inbox.
    commands: Sender<Command>,
}

/// A request that has results to come.
struct Active {
    /// One for each result, until that has ended.
    outputs: Vec<Option<Output>>,
    unfinished: usize,
    sink: Sink,
}

impl Worker {
    /// It keeps `load` up to date.
    pub fn new(scheduler: Scheduler, load: Arc<Mutex<Load>>, commands: Sender<Command>) -> Self {
        let worker = Self { scheduler, requests: HashMap::new(), load, commands };
        worker.publish_load();
        worker
    }

    /// `thread::current` would make a handle for the thread, which leaks on the main thread of a C program.
    pub fn is_this_thread() -> bool {
        IS_WORKER.get()
    }

    /// Works until it is told to stop. Every result that it was asked for gets an ending, even after a panic.
    pub fn run(mut self, commands: &Receiver<Command>) {
        IS_WORKER.set(true);
        let Err(message) = failure::catch(|| self.serve(commands)) else {
            return self.requests.into_values().for_each(|request| request.fail(|| Error::Unloaded));
        };
        let crashed = || Error::Internal(message.clone());
        self.requests.into_values().for_each(|request| request.fail(crashed));
        for command in commands {
            match command {
                Command::Submit { jobs, sink, .. } => {
                    Active::new(jobs.into_iter().map(|(_, output)| output).collect(), sink).fail(crashed);
                }
                Command::Stop => break,
                Command::Cancel(_) | Command::Finish(..) | Command::Profile(_) | Command::Wake => {}
            }
        }
    }

    fn serve(&mut self, commands: &Receiver<Command>) {
        let mut outputs = Vec::new();
        loop {
            let has_no_work = self.scheduler.is_idle() || self.scheduler.is_stalled();
            let awaited = has_no_work.then(|| commands.recv().unwrap_or(Command::Stop));
            for command in awaited.into_iter().chain(commands.try_iter()) {
                match command {
                    Command::Submit { request, jobs, sink } => self.submit(request, jobs, sink),
                    Command::Cancel(request) => self.cancel(request),
                    Command::Finish(job, updates) => _ = self.send(job, updates),
                    Command::Profile(profile) => self.scheduler.diagnostics().profile = profile,
                    Command::Wake => {}
                    Command::Stop => return,
                }
            }
            self.publish_load();
            self.scheduler.step(&mut outputs);
            // A caller who has had a token must find its answer counted.
            self.publish_load();
            outputs.drain(..).for_each(|output| self.deliver(output));
            self.publish_load();
        }
    }

    fn submit(&mut self, request: u64, jobs: Vec<(Job, Output)>, sink: Sink) {
        let mut outputs = Vec::with_capacity(jobs.len());
        for (index, (job, mut output)) in jobs.into_iter().enumerate() {
            let id = JobId { request, index };
            self.scheduler.submit(id, job);
            output.steering().inspect(|&steering| self.scheduler.steer(id, steering));
            outputs.push(output);
        }
        if !outputs.is_empty() {
            self.requests.insert(request, Active::new(outputs, sink));
        }
    }

    fn cancel(&mut self, request: u64) {
        if self.requests.remove(&request).is_some() {
            self.scheduler.cancel_request(request);
        }
    }

    fn deliver(&mut self, step: kvern_engine::Output) {
        let (job, has_left_scheduler) = (step.job, step.is_last());
        // Drafts can give a step tokens that come after a stop string.
        let Some(request) = self.requests.get_mut(&job.request) else { return };
        let Some(output) = &mut request.outputs[job.index] else { return };
        if output.is_slow(&step) {
            let output = output.clone();
            return self.finish_aside(output, step);
        }
        let updates = output.updates(step);
        output.steering().inspect(|&steering| self.scheduler.steer(job, steering));
        if self.send(job, updates) && !has_left_scheduler {
            self.scheduler.cancel(job);
        }
    }

    /// Ends an answer on a thread of its own, so that it holds up no other.
    fn finish_aside(&mut self, mut output: Output, step: kvern_engine::Output) {
        let (job, commands) = (step.job, self.commands.clone());
        let finish = move || {
            let updates = failure::catch(|| output.updates(step).collect());
            let updates = updates.unwrap_or_else(|message| vec![failed(job.index, Error::Internal(message))]);
            _ = commands.send(Command::Finish(job, updates));
        };
        if let Err(error) = thread::Builder::new().spawn(finish) {
            let error = Error::Invalid(format!("no thread could be started to validate the answer: {error}"));
            self.send(job, [failed(job.index, error)]);
        }
    }

    /// Passes updates on, unless their request has been cancelled. Returns whether they ended the result.
    fn send(&mut self, job: JobId, updates: impl IntoIterator<Item = Update>) -> bool {
        let Some(request) = self.requests.get_mut(&job.request) else { return false };
        let mut has_ended = false;
        for update in updates {
            has_ended = update.is_last();
            (request.sink)(update);
        }
        if has_ended {
            request.outputs[job.index] = None;
            request.unfinished -= 1;
            if request.unfinished == 0 {
                self.requests.remove(&job.request);
            }
        }
        has_ended
    }

    fn publish_load(&self) {
        *self.load.lock().unwrap_or_else(PoisonError::into_inner) = self.scheduler.load();
    }
}

impl Active {
    fn new(outputs: Vec<Output>, sink: Sink) -> Self {
        Self { unfinished: outputs.len(), outputs: outputs.into_iter().map(Some).collect(), sink }
    }

    /// Ends every result that is under way.
    fn fail(mut self, error: impl Fn() -> Error) {
        for (index, _) in self.outputs.iter().enumerate().filter(|(_, output)| output.is_some()) {
            (self.sink)(failed(index, error()));
        }
    }
}

fn failed(index: usize, error: Error) -> Update {
    Update { index, stats: Stats::default(), events: vec![Event::Failed(error)] }
}
