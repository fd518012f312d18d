use super::*;
use coreloop_loop::{Handle, Interest, Interval, Refusal};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread;

fn spawn(limit: usize) -> (Handle<Recorder>, thread::JoinHandle<Recorder>) {
    let mailbox = Mailbox::new(limit, Clock::system()).unwrap();
    let handle = mailbox.handle();
    let run = move || {
        let mut recorder = Recorder::default();
        Loop::with_mailbox(mailbox)
            .unwrap()
            .run(&mut recorder)
            .unwrap();
        recorder
    };
    (handle, thread::spawn(run))
}

#[test]
fn every_post_and_every_shorter_timer_wakes_a_silent_loop() {
    let ((handle, thread), (done, wait)) = (spawn(8), mpsc::channel());
    handle.after(HOUR, note(0)).unwrap();
    for n in 0..10_000 {
        let done = done.clone();
        let answer = move |_: &mut Recorder, _: &mut Loop<Recorder>| done.send(n).unwrap();
        match n % 10 {
            0 => _ = handle.after(MS / 100, answer).unwrap(),
            _ => handle.post(answer).unwrap(),
        }
        assert_eq!(wait.recv_timeout(TIMEOUT), Ok(n));
    }
    handle.stop();
    assert_eq!(thread.join().unwrap().notes, []);
}

#[test]
fn waiting_senders_lose_nothing_and_keep_their_order() {
    let (handle, thread) = spawn(16);
    thread::scope(|scope| {
        for sender in 0..4 {
            let handle = handle.waiting();
            scope.spawn(move || (0..5000).for_each(|n| handle.send(4 * n + sender).unwrap()));
        }
    });
    handle.stop();
    let notes = thread.join().unwrap().notes;
    for sender in 0..4 {
        assert!(
            notes
                .iter()
                .filter(|&n| n % 4 == sender)
                .map(|n| n / 4)
                .eq(0..5000)
        );
    }
}

#[test]
fn a_full_mailbox_hands_posts_back_but_takes_cancel_and_stop() {
    let mut stepped = Stepped::new();
    let (handle, timer) = (stepped.lp.handle(), stepped.lp.after(MS, note(9)));
    (0..4).for_each(|n| handle.send(n).unwrap());
    let refused = handle.send(4).unwrap_err();
    assert_eq!((refused.value, refused.why), (4, Refusal::Full));
    assert_eq!(handle.reset(timer, HOUR), Err(Refusal::Full));
    handle.unlimited().send(5).unwrap();
    handle.cancel(timer);
    handle.stop();
    assert_eq!(
        handle.unlimited().send(6).unwrap_err().why,
        Refusal::Stopped
    );
    assert_eq!(stepped.step(MS), [0, 1, 2, 3, 5]);
    assert!(stepped.lp.is_stopped());
}

#[test]
fn a_loop_never_waits_for_room_itself() {
    let mut stepped = Stepped::new();
    stepped.lp.after(MS, |recorder, lp| {
        let handle = lp.handle().waiting();
        recorder
            .notes
            .push((0..).take_while(|&n| handle.send(n).is_ok()).count() as u64);
    });
    assert_eq!(stepped.step(MS), [4]);
}

#[test]
fn an_endless_flood_starves_neither_sockets_nor_timers() {
    let (socket, _peer) = UnixStream::pair().unwrap();
    let recorder = run(|lp| {
        let handle = lp.handle().waiting();
        (0..65_536).for_each(|n| handle.send(n).unwrap());
        thread::spawn(move || (65_536..).try_for_each(|n| handle.send(n)));
        lp.watch(&socket, 0, Interest::WRITE).unwrap();
        lp.after(50 * MS, |_, lp| lp.stop());
    });
    assert!(
        recorder.ready.len() == recorder.turns && recorder.notes.len() <= 1024 * recorder.turns
    );
    assert!(
        recorder
            .notes
            .iter()
            .copied()
            .eq(0..recorder.notes.len() as u64)
    );
}

#[test]
fn stopping_amid_posts_delivers_all_that_were_accepted_and_leaks_none() {
    for round in 0..200 {
        let ((handle, thread), token) = (spawn(64), Arc::new(()));
        let (sender, held) = (handle.waiting(), token.clone());
        let post = move || {
            let held = held.clone();
            sender
                .post(move |recorder, _| recorder.notes.push(Arc::strong_count(&held) as u64))
                .is_ok()
        };
        let accepted =
            thread::spawn(move || std::iter::repeat_with(post).take_while(|&ok| ok).count());
        thread::sleep(round * MS / 400);
        handle.stop();
        assert_eq!(thread.join().unwrap().notes.len(), accepted.join().unwrap());
        assert_eq!(
            (Arc::strong_count(&token), handle.send(0).unwrap_err().why),
            (1, Refusal::Stopped)
        );
    }
}

#[test]
fn dropping_a_loop_drops_its_mail_and_refuses_more() {
    let (stepped, token) = (Stepped::new(), Arc::new(()));
    let (handle, held) = (stepped.lp.handle(), token.clone());
    handle.post(move |_, _| drop(held)).unwrap();
    drop(stepped);
    assert_eq!(
        (Arc::strong_count(&token), handle.send(0).unwrap_err().why),
        (1, Refusal::Stopped)
    );
}

#[test]
fn a_handles_delay_counts_from_the_call() {
    let mut stepped = Stepped::new();
    let handle = stepped.lp.handle();
    let once = handle.after(5 * MS, note(1)).unwrap();
    let twice = handle
        .every(Interval::new(5 * MS).times(2), note(2))
        .unwrap();
    assert_eq!(
        [5 * MS, 5 * MS, 5 * MS].map(|time| stepped.step(time)),
        [vec![1, 2], vec![2], vec![]]
    );
    assert!(!stepped.lp.is_set(once) && !stepped.lp.is_set(twice));
}

#[test]
fn an_id_from_a_handle_works_before_its_timer_has_arrived() {
    let mut stepped = Stepped::new();
    let handle = stepped.lp.handle();
    handle.send(0).unwrap();
    let [cancelled, reset, _] = [1, 2, 3].map(|n| handle.after(MS, note(n)).unwrap());
    assert!(stepped.lp.cancel(cancelled) && stepped.lp.reset(reset, HOUR));
    assert_eq!(
        [MS, HOUR].map(|time| stepped.step(time)),
        [vec![0, 3], vec![2]]
    );
}

#[test]
fn a_batch_keeps_its_place_among_single_posts() {
    let mut stepped = Stepped::new();
    let (handle, mut batch) = (stepped.lp.handle(), coreloop_loop::Batch::default());
    handle.send(0).unwrap();
    (1..2000).for_each(|n| batch.push(note(n)));
    handle.post_batch(&mut batch).unwrap();
    batch.push(note(2001));
    assert_eq!(handle.post_batch(&mut batch), Err(Refusal::Full));
    handle.unlimited().send(2000).unwrap();
    handle.unlimited().post_batch(&mut batch).unwrap();
    let notes = [(); 3].map(|()| stepped.step(MS)).concat();
    assert!(notes.into_iter().eq(0..2002) && batch.is_empty());
}

#[test]
fn posts_behind_one_that_panics_are_delivered() {
    let mut stepped = Stepped::new();
    let handle = stepped.lp.handle();
    handle.post(|_, _| panic!("on purpose")).unwrap();
    handle.send(1).unwrap();
    handle.stop();
    stepped.step_into_panic(MS);
    assert!(!stepped.lp.is_stopped());
    assert_eq!(stepped.step(MS), [1]);
}
