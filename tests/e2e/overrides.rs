//! What a service has set for one connection holds through a reload, even if it equals the old setting.

use crate::harness::*;

#[test]
fn an_idle_timeout_that_was_turned_off_stays_off() {
    let server = Embedded::start("");
    let [(mut own, own_id), (mut other, _)] = [(); 2].map(|()| server.connect());
    own.execute("never-idle");
    server
        .running
        .reload_with(settings("timeouts.idle = '20ms'"))
        .unwrap();
    other.expect_end();
    own.expect_silence();
    own.ping();
    assert!(server.closes(own_id).is_empty());
}

#[test]
fn a_rate_that_was_lifted_stays_lifted() {
    let server = Embedded::start("");
    let (mut client, id) = server.connect();
    server.on_conn(id, |conn| {
        conn.set_read_rate(None);
        conn.set_write_rate(None);
    });
    let slow = settings("limits = { read_rate = 1, write_rate = 1 }");
    server.running.reload_with(slow).unwrap();
    // At a byte a second, this would outlast the test's patience.
    let text = "x".repeat(100);
    assert_eq!(client.ask(&format!("echo {text}")), text);
}

#[test]
fn a_high_water_mark_that_equals_the_old_setting_stays() {
    let server = Embedded::start("");
    let [(_own, own), (_other, other)] = [(); 2].map(|()| server.connect());
    server.on_conn(own, |conn| conn.set_write_high_water(MIB));
    server
        .running
        .reload_with(settings("limits.write_high_water = 10"))
        .unwrap();
    let is_congested = |id| {
        server.on_conn(id, |conn| {
            conn.write([0; 100]);
            conn.is_congested()
        })
    };
    assert_eq!([own, other].map(is_congested), [false, true]);
}

#[test]
fn undoing_a_link_keeps_the_choice_to_read_while_congested() {
    let server = Embedded::start("limits.write_high_water = 1000");
    let (client, id) = server.admit(Client::with_small_buffers);
    server.on_conn(id, |conn| {
        conn.set_reads_while_congested(true);
        conn.throttle_by(None).unwrap();
        conn.write(vec![0; 16 * MIB]);
    });
    client.say("defer");
    let [_reply] = server.replies();
}

#[test]
fn a_limit_per_address_that_a_reload_turns_on_counts_the_open_connections() {
    let server = Embedded::start("");
    let (mut first, _) = server.connect();
    server
        .running
        .reload_with(settings("limits.max_connections_per_ip = 1"))
        .unwrap();
    Client::connect(server.address()).expect_reset();
    first.ping();
}
