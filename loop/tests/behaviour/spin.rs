use super::*;
use coreloop_loop::{Idle, Interest, NextTurn};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::Write;
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::thread;

#[test]
fn a_spinning_loop_serves_timers_idle_work_posts_and_its_stop() {
    let recorder = run(|lp| {
        lp.set_spin(HOUR);
        lp.after(MS, |recorder, lp| {
            recorder.notes.push(1);
            lp.idle(Idle::times(1).starting(MS), |recorder, lp| {
                recorder.notes.push(2);
                let handle = lp.handle();
                let stop_later = |recorder: &mut Recorder, lp: &mut Loop<Recorder>| {
                    recorder.notes.push(3);
                    let handle = lp.handle();
                    thread::spawn(move || handle.stop());
                };
                thread::spawn(move || handle.post(stop_later).is_ok());
                ControlFlow::Break(())
            });
        });
    });
    assert_eq!(recorder.notes, [1, 2, 3]);
}

#[test]
fn a_spin_ends_at_the_turns_limit_and_at_a_ready_descriptor() {
    let (mut lp, mut recorder) = (Loop::new().unwrap(), Recorder::default());
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    lp.watch(&ours, 7, Interest::READ).unwrap();
    lp.set_spin(HOUR);
    lp.handle().send(1).unwrap();
    lp.turn(&mut recorder, HOUR).unwrap();
    lp.turn(&mut recorder, MS).unwrap();
    theirs.write_all(b"x").unwrap();
    while recorder.ready.is_empty() {
        lp.turn(&mut recorder, HOUR).unwrap();
    }
    assert_eq!((recorder.notes, recorder.ready[0].0), (vec![1], 7));
}

#[test]
fn a_post_to_a_spinning_loop_is_noticed_without_a_wake() {
    let mut lp = Loop::<Recorder>::new().unwrap();
    lp.set_spin(HOUR);
    assert_eq!(lp.prepare_to_sleep().unwrap(), NextTurn::WhenReadable);
    assert!(!lp.spin_hosted(false), "no work has come yet");
    assert!(lp.spin_hosted(true));
    lp.handle().send(1).unwrap();
    let fds = &mut [PollFd::new(&lp, PollFlags::IN)];
    assert_eq!(poll(fds, Some(&Timespec::default())), Ok(0));
    assert_eq!(lp.prepare_to_sleep().unwrap(), NextTurn::Now);
}

#[test]
fn a_loop_on_a_manual_clock_never_spins() {
    let mut stepped = Stepped::new();
    stepped.lp.set_spin(HOUR);
    assert!(!stepped.lp.spin_hosted(true));
}
