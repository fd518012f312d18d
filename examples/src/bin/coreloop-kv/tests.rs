use super::*;
use coreloop::testing::TestServer;
use std::time::Duration;

fn servers() -> impl Iterator<Item = TestServer<Kv>> {
    (0..50).map(|seed| TestServer::with_seed(seed, "threads = 3".parse().unwrap(), make).unwrap())
}

#[test]
fn a_pipeline_across_shards_is_answered_in_order() {
    for server in servers() {
        let client = server.connect();
        client.send("SET a 1\r\nSET b 2\r\nINCR a\r\nINCR c\r\nMGET a b d\r\n");
        assert_eq!(
            client.read_text(),
            "+OK\r\n+OK\r\n:2\r\n:1\r\n*3\r\n$1\r\n2\r\n$1\r\n2\r\n$-1\r\n"
        );
    }
}

#[test]
fn a_key_expires_after_its_hour() {
    for server in servers() {
        let client = server.connect();
        client.send("SET a 1 EX 3600\r\n");
        server.advance(Duration::from_secs(3599));
        client.send("GET a\r\n");
        server.advance(Duration::from_secs(2));
        client.send("GET a\r\n");
        assert_eq!(client.read_text(), "+OK\r\n$1\r\n1\r\n$-1\r\n");
    }
}

#[test]
fn a_message_reaches_a_subscriber_on_another_worker() {
    for server in servers() {
        let [subscriber, publisher] = [server.connect(), server.connect()];
        subscriber.send("SUBSCRIBE news\r\n");
        assert!(subscriber.read_text().ends_with(":1\r\n"));
        publisher.send("PUBLISH news hello\r\n");
        assert_eq!(publisher.read_text(), ":1\r\n");
        assert!(subscriber.read_text().ends_with("$5\r\nhello\r\n"));
    }
}

#[test]
fn many_keys_expire_untouched_whatever_the_order_of_their_deadlines() {
    let server = servers().next().unwrap();
    let client = server.connect();
    client.send("SET last 1 EX 9000\r\n");
    client.send(String::from_iter(
        (0..6000).map(|n| format!("SET {n} 1 EX {}\r\n", 200 - n % 2 * 100)),
    ));
    assert_eq!(client.read_text(), "+OK\r\n".repeat(6001));
    for left in [":3001\r\n", ":1\r\n"] {
        server.advance(Duration::from_secs(101));
        client.send("DBSIZE\r\n");
        assert_eq!(client.read_text(), left);
    }
}

#[test]
fn keys_deadlines_and_a_pipeline_outlast_upgrades_to_other_numbers_of_workers() {
    for server in servers() {
        let [client, subscriber] = [server.connect(), server.connect()];
        subscriber.send("SUBSCRIBE news\r\n");
        client.send("SET a 1 EX 100\r\nCLIENT ID\r\n");
        let (id, _) = (client.read_text(), subscriber.read_text());
        server.advance(Duration::from_secs(60));
        for (threads, round) in [1, 4, 2].into_iter().zip(1..) {
            client.send(String::from_iter(
                (0..20).map(|key| format!("INCR {key}\r\n")),
            ));
            server
                .upgrade(format!("threads = {threads}").parse().unwrap(), make)
                .unwrap();
            assert_eq!(client.read_text(), format!(":{round}\r\n").repeat(20));
        }
        client.send("GET a\r\nPUBLISH news x\r\nSET b 1\r\nCLIENT ID\r\n");
        assert_eq!(client.read_text(), format!("$1\r\n1\r\n:1\r\n{id}"));
        assert!(subscriber.read_text().ends_with("$1\r\nx\r\n"));
        server.advance(Duration::from_secs(41));
        client.send("DBSIZE\r\n");
        assert_eq!(client.read_text(), ":21\r\n");
    }
}
