//! The chat page of `coreloop-ws`, in headless Chromium, which is driven through WebDriver.

use crate::harness::web::GATEWAY;
use crate::harness::*;
use serde_json::{Value, json};
use std::env;
use std::net::SocketAddr;

/// WebDriver's code for the key.
const ENTER: char = '\u{e007}';

struct Browser {
    client: Client,
    session: String,
    _driver: Process,
}

impl Browser {
    fn start() -> Option<Self> {
        let (chromium, driver) = (
            external_program("chromium")?,
            external_program("chromedriver")?,
        );
        let (home, path) = (driver.path(""), env::var_os("PATH").unwrap_or_default());
        let driver = driver
            .env("PATH", path)
            .env("HOME", &home)
            .env("TMPDIR", &home);
        let driver = driver.args(&["--port=0"]).spawn();
        let port = wait_for("the driver's port", || {
            let output = driver.read("stdout");
            output
                .split_once("successfully on port ")?
                .1
                .split_once('.')?
                .0
                .parse()
                .ok()
        });
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium refuses to run as root with its sandbox.
        args.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let options = json!({"binary": chromium.command.get_program().to_str(), "args": args});
        let mut browser = Self {
            client: Client::connect(SocketAddr::from(([127, 0, 0, 1], port))),
            session: String::new(),
            _driver: driver,
        };
        let session = browser.call(
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}),
        );
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    #[track_caller]
    fn call(&mut self, command: &str, arguments: Value) -> Value {
        let (session, body) = (&self.session, arguments.to_string());
        self.client.send(format!(
            "POST /session{session}{command} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ));
        let response = self.client.response();
        assert_eq!(response.status, 200, "{}", response.text());
        serde_json::from_slice::<Value>(&response.body).unwrap()["value"].take()
    }

    #[track_caller]
    fn evaluate(&mut self, expression: &str) -> Value {
        self.call(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Opens the chat page in a new tab, waits until it has connected, and returns the tab's handle.
    fn open_tab(&mut self, url: &str) -> Value {
        let tab = self.call("/window/new", json!({"type": "tab"}))["handle"].take();
        self.switch_to(&tab);
        self.call("/url", json!({"url": url}));
        wait_until("the page to connect", || {
            self.evaluate("document.querySelector('button').disabled") == false
        });
        tab
    }

    fn switch_to(&mut self, tab: &Value) {
        self.call("/window", json!({"handle": tab}));
    }

    fn type_line(&mut self, text: &str) {
        let input = self.call(
            "/element",
            json!({"using": "css selector", "value": "input"}),
        );
        let id = input
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .as_str()
            .unwrap();
        self.call(
            &format!("/element/{id}/value"),
            json!({"text": format!("{text}{ENTER}")}),
        );
    }

    #[track_caller]
    fn expect_messages(&mut self, expected: &[&str]) {
        let shown = wait_for("the messages", || {
            let shown =
                self.evaluate("[...document.querySelectorAll('li')].map(item => item.textContent)");
            (shown.as_array().unwrap().len() >= expected.len()).then_some(shown)
        });
        assert_eq!(shown, json!(expected));
        assert_eq!(
            self.evaluate("document.querySelectorAll('li *, h1 *').length"),
            0
        );
    }
}

#[test]
fn two_tabs_chat_and_markup_stays_text() {
    const MARKUP: &str = "<b>bold</b> &amp; <img src=x onerror=document.body.remove()>";
    let Some(mut browser) = Browser::start() else {
        return;
    };
    let server = Program::new(GATEWAY).serve("threads = 2\npin = false\ndispatch = 'round-robin'");
    let url = format!("http://{}/?room=%3Ci%3Eours", server.address());
    let [first, second] = [(); 2].map(|()| browser.open_tab(&url));
    browser.type_line("hello");
    browser.expect_messages(&["hello"]);

    browser.switch_to(&first);
    browser.expect_messages(&["hello"]);
    browser.type_line(MARKUP);
    browser.expect_messages(&["hello", MARKUP]);

    browser.switch_to(&second);
    browser.expect_messages(&["hello", MARKUP]);
    assert_eq!(
        server.connect().post("/room/%3Ci%3Eours", "grüße").text(),
        "2\n"
    );
    browser.expect_messages(&["hello", MARKUP, "grüße"]);
    assert_eq!(
        browser.evaluate("document.querySelector('h1').textContent"),
        "<i>ours"
    );
}
