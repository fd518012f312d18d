//! Timers on the wall clock and the calendar.

use crate::harness::*;
use jiff::Timestamp;
use std::time::{Duration, SystemTime};

const DAY: Duration = Duration::from_secs(86_400);

fn date(text: &str) -> SystemTime {
    let seconds = text.parse::<Timestamp>().unwrap().as_second();
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds as u64)
}

/// A server whose events are the times at which `schedule` has fired since `start`.
fn scheduled(start: &str, schedule: &str) -> ProbeServer {
    let server = ProbeServer::start(None, "threads = 1");
    server.set_wall_clock(date(start));
    server.with(0, |_, worker| {
        let note = |probe: &mut coreloop_tests::Probe, worker: &mut coreloop::Worker<_>| {
            let now = Timestamp::try_from(worker.wall_clock()).unwrap();
            probe.events.push(now.as_second() as u64);
        };
        worker.schedule(&schedule.parse().unwrap(), note).unwrap()
    });
    server
}

/// The times at which the job has run, in UTC, from the month to the minute.
fn runs(server: &ProbeServer) -> Vec<String> {
    let text = |second| Timestamp::from_second(second as i64).unwrap().to_string()[5..16].into();
    server.events(0).into_iter().map(text).collect()
}

#[test]
fn a_daily_job_runs_once_on_the_day_when_its_hour_is_skipped() {
    let server = scheduled("2030-03-30T00:00Z", "30 2 * * * Europe/Berlin");
    server.advance(3 * DAY);
    // On the 31st, 02:00 in Berlin is 03:00 at once, which is 01:00 UTC.
    assert_eq!(runs(&server), ["03-30T01:30", "03-31T01:00", "04-01T00:30"]);
}

#[test]
fn a_daily_job_runs_once_on_the_day_when_its_hour_is_repeated() {
    let server = scheduled("2030-10-26T00:00Z", "30 2 * * * Europe/Berlin");
    server.advance(3 * DAY);
    assert_eq!(runs(&server), ["10-26T00:30", "10-27T00:30", "10-28T01:30"]);
}

#[test]
fn an_hourly_job_keeps_its_pace_through_both_changes() {
    for start in ["2030-03-30T12:00Z", "2030-10-26T12:00Z"] {
        let server = scheduled(start, "15 * * * * Europe/Berlin");
        server.advance(DAY);
        let times = server.events(0);
        assert_eq!(times.len(), 24);
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] == 3600));
    }
}

#[test]
fn a_step_forward_over_several_times_runs_the_job_once() {
    let server = scheduled("2030-06-01T00:00Z", "0 3 * * * UTC");
    server.set_wall_clock(date("2030-06-04T12:00Z"));
    server.advance(DAY);
    assert_eq!(runs(&server), ["06-04T12:00", "06-05T03:00"]);
}

#[test]
fn a_small_step_back_does_not_repeat_a_daily_job_and_a_large_one_does_not_silence_it() {
    let server = scheduled("2030-06-01T02:00Z", "0 3 * * * UTC");
    server.advance(2 * HOUR);
    server.set_wall_clock(date("2030-06-01T02:30Z"));
    server.advance(DAY + HOUR);
    server.set_wall_clock(date("2029-01-01T00:00Z"));
    server.advance(DAY);
    assert_eq!(runs(&server), ["06-01T03:00", "06-02T03:00", "01-01T03:00"]);
}

#[test]
fn a_date_follows_the_wall_clock_and_a_delay_does_not() {
    for server in probes("threads = 1") {
        let start = server.with(0, |_, worker| {
            let now = worker.wall_clock();
            for hours in [1, 3, 5] {
                let note = move |probe: &mut coreloop_tests::Probe, _: &mut coreloop::Worker<_>| {
                    probe.events.push(hours)
                };
                let id = worker.at(now + hours as u32 * HOUR, note).unwrap();
                assert!(hours != 5 || worker.cancel_source(id) && !worker.cancel_source(id));
            }
            worker.after(HOUR, |probe, _| probe.events.push(0));
            now
        });
        server.set_wall_clock(start + 2 * HOUR);
        assert_eq!(server.events(0), [1]);
        server.set_wall_clock(start);
        server.advance(3 * HOUR - MOMENT);
        assert_eq!(server.events(0), [0]);
        server.advance(MOMENT);
        assert_eq!(server.events(0), [3]);
        server.advance(DAY);
        assert_eq!(server.events(0), [0; 0]);
    }
}

#[test]
fn a_panic_costs_a_schedule_one_run() {
    let server = ProbeServer::start(None, "threads = 1");
    server.with(0, |_, worker| {
        let count = |probe: &mut coreloop_tests::Probe, _: &mut coreloop::Worker<_>| {
            probe.events.push(0);
            assert!(probe.events.len() > 1, "the first run panics");
        };
        worker
            .schedule(&"0 3 * * * UTC".parse().unwrap(), count)
            .unwrap()
    });
    server.advance(3 * DAY);
    assert_eq!((server.events(0).len(), server.take_panics()), (3, 1));
}
