//! Carries out the requests that arrive on the control socket or the metrics endpoint.

use super::state::State;
use super::supervisor::Supervisor;
use super::systemd;
use crate::daemon::capture::{self, Session};
use crate::daemon::report::WallClock;
use crate::daemon::server::{Call, Request};
use crate::daemon::worker::{DesiredState, Detail, Report};
use crate::protocol::capture::CaptureOptions;
use crate::protocol::{self, Command, Reply};
use crate::protocol::{Destination, Episodes};
use async_channel::Sender;
use async_executor::{LocalExecutor, Task};
use async_io::Async;
use log::Level;
use spillway::{Context, Error, Result};
use std::io;
use std::os::unix::net::UnixStream;

/// The capture that is running, or that ran last.
pub(super) struct Capture {
    pub task: Task<io::Result<()>>,
    /// Closing this channel makes the capture finish its file.
    pub node_running: Sender<()>,
}

impl Supervisor {
    pub(super) async fn answer(&mut self, request: Request, executor: &LocalExecutor<'static>) {
        match request.call {
            Call::Command(command) => request.caller.answer(self.run_command(command).await),
            Call::Plan(_) => request
                .caller
                .answer(Err(spillway::Error::new("this is a node, which has no paths to plan")
                    .fix("name a forwarder"))),
            Call::Capture(options, client) => {
                if let Err(error) = self.begin_capture(options, client, executor).await {
                    request.caller.answer(Err(error));
                }
            }
        }
    }

    async fn run_command(&mut self, command: Command) -> Result<Reply> {
        match command {
            Command::Status => {}
            Command::Pause => self.enter(State::Paused)?,
            Command::Resume => {
                self.enter(State::Running)?;
                self.routes.iter_mut().for_each(|routes| routes.reset(&self.settings));
            }
            Command::Drain => self.enter(State::Withdrawn)?,
            Command::Reload => return self.reload().await.map(Reply::Reloaded),
            Command::History => {
                let reports = self.collect_reports(Detail::History).await?;
                return Ok(Reply::History(
                    reports
                        .into_iter()
                        .filter(|it| it.interface == 0)
                        .map(|it| it.history)
                        .collect(),
                ));
            }
            Command::Destinations => {
                let reports = self.collect_reports(Detail::Destinations).await?;
                return Ok(Reply::Destinations(Destination::gather(
                    &reports,
                    &self.served,
                    self.state == State::Paused,
                )));
            }
            Command::Episodes => return Ok(Reply::Episodes(self.episodes().await?.into())),
            Command::Report => {
                let (status, episodes) = (self.update_status().await?, self.episodes().await?);
                let start = WallClock::now().stamp(self.started);
                let report = protocol::Report::gather(status, &self.traffic, episodes, start);
                return Ok(Reply::Report(report.into()));
            }
        }
        self.refresh_ports()?;
        Ok(Reply::Status(self.update_status().await?.into()))
    }

    async fn episodes(&mut self) -> Result<Episodes> {
        let reports = self.collect_reports(Detail::Episodes).await?;
        let is_recording = self.settings.telemetry.episodes > 0;
        Ok(Episodes::gather(&reports, &self.served, self.started, is_recording))
    }

    fn enter(&mut self, state: State) -> Result<()> {
        self.state.refuse_if_stopping()?;
        if std::mem::replace(&mut self.state, state) != state {
            self.throttle.write(Level::Info, format!("{} on request", state.name()));
        }
        Ok(())
    }

    pub(super) async fn collect_reports(&mut self, detail: Detail) -> Result<Vec<Report>> {
        self.workers.apply(&DesiredState { detail, ..self.desired_state() }, Vec::new()).await
    }

    /// Reads the config file again, and logs how that went.
    pub(super) async fn reload(&mut self) -> Result<String> {
        self.state.refuse_if_stopping()?;
        // Log pending warnings first. The end of this function marks all warnings as logged,
        // because the reload logs its own.
        self.feed_watchdog_and_log().await;
        systemd::reloading();
        let outcome = self.apply_config_file();
        match &outcome {
            Ok(summary) => {
                log::info!("{summary}");
                (self.reloads.succeeded, self.reloads.error) = (self.reloads.succeeded + 1, None);
            }
            Err(error) => {
                log::error!("{}", error.clone().within("the old settings stay in force"));
                self.reloads.failed += 1;
                self.reloads.error = self.sources.file.as_ref().map(|_| error.cause().into());
            }
        }
        let status = self.update_status().await;
        systemd::ready();
        self.warning_log.mark_logged(&status?);
        outcome
    }

    fn apply_config_file(&mut self) -> Result<String> {
        let reloaded = self.sources.reload(&self.settings)?;
        if self.routes.is_none() && !reloaded.settings.routes.serve.is_empty() {
            return Err(Error::new("this node could not prepare any routes when it started")
                .fix("restart it, and it will say why"));
        }
        self.read_host(&reloaded.settings.allow_from)?;
        let mut summary = match reloaded.changed.join(", ") {
            keys if keys.is_empty() => "reloaded; the settings in force are as they were".into(),
            keys => {
                self.workers.reconfigure(&reloaded.settings, &self.served);
                format!("reloaded {keys}")
            }
        };
        for (keys, why) in [
            (&reloaded.deferred, "not until a restart"),
            (&reloaded.overridden, "overridden by a flag"),
        ] {
            summary.extend((!keys.is_empty()).then(|| format!("; {why}: {}", keys.join(", "))));
        }
        summary.extend(reloaded.settings.notes.iter().map(|note| format!("; {}", note.cause())));
        (self.settings, self.reloads.needs_restart) = (reloaded.settings, reloaded.deferred);
        self.routes.iter_mut().for_each(|routes| routes.reset(&self.settings));
        Ok(summary)
    }

    async fn begin_capture(
        &mut self,
        options: CaptureOptions,
        client: UnixStream,
        executor: &LocalExecutor<'static>,
    ) -> Result<()> {
        if self.capture.as_ref().is_some_and(|it| !it.task.is_finished()) {
            return Err(Error::new("another capture is running on this node")
                .fix("stop it, or wait for it"));
        }
        let client = Async::new(client).context("cannot serve the capture")?;
        let (taps, rings) = capture::taps(options.clone(), self.workers.len(), self.served.len());
        self.workers.apply(&self.desired_state(), taps).await?;
        self.throttle.write(Level::Info, "a capture has started");
        let (node_running, receiver) = async_channel::bounded(1);
        let names = self.served.iter().map(|port| port.current.name.clone()).collect();
        let task = executor.spawn(Session::new(options, rings, client).run(names, receiver));
        self.capture = Some(Capture { task, node_running });
        Ok(())
    }
}
