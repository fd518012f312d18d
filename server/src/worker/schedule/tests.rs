use super::*;
use fastrand::Rng;
use jiff::civil::DateTime;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);

fn at(time: &str) -> SystemTime {
    system_time(time.parse().unwrap())
}

fn system_time(time: Timestamp) -> SystemTime {
    time.try_into().unwrap()
}

fn schedule(text: &str) -> Schedule {
    text.parse().unwrap()
}

/// `times` are a start, and then the runs that must follow it.
#[track_caller]
fn assert_runs(text: &str, times: &[&str]) {
    let schedule = schedule(text);
    for pair in times.windows(2) {
        let next = Timestamp::try_from(schedule.next_after(at(pair[0])).unwrap()).unwrap();
        assert_eq!(next, pair[1].parse().unwrap(), "{text} after {}", pair[0]);
    }
}

#[test]
fn the_next_run_is_a_whole_second_and_strictly_later() {
    for start in ["2025-01-01T02:59:59.999Z", "2024-12-31T03:00:00.001Z"] {
        assert_runs(
            "0 3 * * * UTC",
            &[start, "2025-01-01T03:00Z", "2025-01-02T03:00Z"],
        );
    }
    assert_runs(
        "@daily UTC",
        &["1969-12-30T23:59:59.5Z", "1969-12-31T00:00Z"],
    );
    assert_runs(
        "*/20 * * * * * UTC",
        &["2025-01-01T00:00:20.5Z", "2025-01-01T00:00:40Z"],
    );
}

#[test]
fn weekdays_are_numbered_as_in_crontab() {
    // 1 June 2025 is a Sunday.
    for (weekday, days) in [
        ("0", &[1, 8][..]),
        ("7", &[1, 8]),
        ("sun", &[1, 8]),
        ("1", &[2, 9]),
        ("6", &[7, 14]),
        ("1-5", &[2, 3, 4, 5, 6, 9]),
        ("5-7", &[1, 6, 7, 8, 13]),
        ("Fri-Sun", &[1, 6, 7, 8, 13]),
        ("*/3", &[1, 4, 7, 8]),
    ] {
        let runs: Vec<_> = (days.iter())
            .map(|day| format!("2025-06-{day:02}T00:00Z"))
            .collect();
        let mut times = vec!["2025-05-31T12:00Z"];
        times.extend(runs.iter().map(String::as_str));
        assert_runs(&format!("0 0 * * {weekday} UTC"), &times);
    }
}

#[test]
fn either_day_field_suffices_unless_one_begins_with_a_star() {
    let (start, monday) = ("2025-06-01T12:00Z", "2025-06-09T00:00Z");
    assert_runs(
        "0 0 4 * 1 UTC",
        &[start, "2025-06-02T00:00Z", "2025-06-04T00:00Z", monday],
    );
    assert_runs("0 0 */2 * 1 UTC", &[start, monday, "2025-06-23T00:00Z"]);
}

#[test]
fn a_fixed_time_in_a_gap_runs_right_after_the_gap() {
    for (text, times) in [
        (
            "30 2 * * * Europe/Berlin",
            [
                "2025-03-29T02:30+01",
                "2025-03-30T03:00+02",
                "2025-03-31T02:30+02",
            ],
        ),
        (
            "30 2,14 * * * Europe/Berlin",
            [
                "2025-03-29T14:30+01",
                "2025-03-30T03:00+02",
                "2025-03-30T14:30+02",
            ],
        ),
        (
            "15 2 * * * Australia/Lord_Howe",
            [
                "2025-10-04T02:15+10:30",
                "2025-10-05T02:30+11",
                "2025-10-06T02:15+11",
            ],
        ),
        (
            "@daily America/Santiago",
            [
                "2024-09-07T00:00-04",
                "2024-09-08T01:00-03",
                "2024-09-09T00:00-03",
            ],
        ),
        // Samoa skipped all of 30 December.
        (
            "0 12 * * * Pacific/Apia",
            [
                "2011-12-29T12:00-10",
                "2011-12-31T00:00+14",
                "2011-12-31T12:00+14",
            ],
        ),
    ] {
        assert_runs(text, &times);
    }
}

#[test]
fn a_fixed_time_that_comes_twice_runs_the_first_time() {
    for (text, times) in [
        (
            "30 2 * * * Europe/Berlin",
            [
                "2025-10-25T02:30+02",
                "2025-10-26T02:30+02",
                "2025-10-27T02:30+01",
            ],
        ),
        (
            "45 1 * * * Australia/Lord_Howe",
            [
                "2025-04-05T01:45+11",
                "2025-04-06T01:45+11",
                "2025-04-07T01:45+10:30",
            ],
        ),
        (
            "@daily America/Havana",
            [
                "2024-11-02T00:00-04",
                "2024-11-03T00:00-04",
                "2024-11-04T00:00-05",
            ],
        ),
    ] {
        assert_runs(text, &times);
    }
}

#[test]
fn a_frequent_schedule_keeps_its_pace_through_both_changes() {
    for (expression, period) in [
        ("@hourly", HOUR),
        ("30 0-23 * * *", HOUR),
        ("0,30 * * * *", 30 * MINUTE),
        ("*/10 0-8 * * *", 10 * MINUTE),
    ] {
        let schedule = schedule(&format!("{expression} Europe/Berlin"));
        for start in ["2025-03-30T00:00+01", "2025-10-26T00:00+02"] {
            let mut run = schedule.next_after(at(start)).unwrap();
            while run < at(start) + 5 * HOUR {
                assert_eq!(schedule.next_after(run), Some(run + period), "{schedule}");
                run += period;
            }
        }
    }
}

#[test]
fn only_a_small_step_back_keeps_a_fixed_time_from_running_again() {
    let (nightly, hourly) = (schedule("0 3 * * * UTC"), schedule("@hourly UTC"));
    let run = at("2025-01-01T03:00Z");
    let tomorrow = run + 24 * HOUR;
    for (schedule, last_run, now, next) in [
        (&nightly, Some(run), run + MINUTE, tomorrow),
        (&nightly, Some(run), run - MINUTE, tomorrow),
        (&nightly, Some(run), run - 3 * HOUR, tomorrow),
        (&nightly, Some(run), run - 3 * HOUR - MINUTE, run),
        (&nightly, Some(run), run - 25 * HOUR, run - 24 * HOUR),
        (&nightly, Some(run - 24 * HOUR), run - MINUTE, run),
        (&nightly, None, run - MINUTE, run),
        (&hourly, Some(run), run - MINUTE, run),
        (&hourly, Some(run), run - 90 * MINUTE, run - HOUR),
    ] {
        assert_eq!(
            schedule.next_after_step(last_run, now),
            Some(next),
            "{schedule} at {now:?}"
        );
    }
}

#[test]
fn an_error_names_what_is_wrong() {
    for (text, parts) in [
        ("0 25 * * * UTC", [r#""0 25 * * *""#, "minute, hour"]),
        ("0 3 * * 8 UTC", [r#""0 3 * * 8""#, "weekday"]),
        ("0 3 * * UTC", [r#""0 3 * *""#, "minute, hour"]),
        ("0 0 3 * * * 2030 UTC", ["2030", "minute, hour"]),
        ("*/0 * * * * UTC", ["*/0", "minute, hour"]),
        ("@reboot UTC", ["@reboot", "not supported"]),
        ("0 0 30 2 * UTC", [r#""0 0 30 2 *""#, "never matches"]),
        (
            "0 3 * * * Europe/Berln",
            [r#""Europe/Berln""#, "unknown time zone"],
        ),
        (
            "0 3 * * * Etc/Unknown",
            ["Etc/Unknown", "unknown time zone"],
        ),
        ("0 3 * * *", [r#""0 3 * * *""#, "end with a time zone"]),
        ("0 3 * * MON", ["MON", "end with a time zone"]),
        ("@daily", ["@daily", "end with a time zone"]),
        ("", [r#""""#, "end with a time zone"]),
    ] {
        let error = text.parse::<Schedule>().expect_err(text).to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn a_leap_day_is_found_and_the_end_of_time_is_none() {
    assert_runs(
        "0 0 29 2 * UTC",
        &["2096-03-01T00:00Z", "2104-02-29T00:00Z"],
    );
    for far in [
        system_time(Timestamp::MAX),
        system_time(Timestamp::MAX) + HOUR,
    ] {
        assert_eq!(schedule("@daily Asia/Tokyo").next_after(far), None);
    }
}

#[test]
fn a_zone_is_found_without_the_systems_database() {
    let zone = find_zone("Europe/Berlin", &TimeZoneDatabase::none()).unwrap();
    assert_eq!(zone.to_offset(Timestamp::UNIX_EPOCH).seconds(), 3600);
}

#[test]
fn it_prints_as_it_parses_and_loads_from_the_app_table() {
    let load = coreloop_config::Config::parse_with::<std::collections::HashMap<String, Schedule>>;
    let (_, app) = load("app.backup = ' 0  3 * * mon\teurope/berlin'").unwrap();
    assert_eq!(app["backup"].to_string(), "0 3 * * mon Europe/Berlin");
    assert_eq!(schedule("@daily UTC").to_string(), "@daily UTC");
    let error = load("\napp.backup = '0 3 * * *'").unwrap_err().to_string();
    assert!(error.starts_with("line 2: app.backup: "), "{error}");
}

/// Two days around a random change of offset, in zones that change by half an hour, by two hours,
/// or at midnight.
fn minutes_around_a_change(rng: &mut Rng) -> (&'static str, Vec<(SystemTime, DateTime)>) {
    let zones = [
        "Europe/Berlin",
        "America/St_Johns",
        "Australia/Lord_Howe",
        "Pacific/Chatham",
        "Antarctica/Troll",
        "America/Santiago",
        "America/Havana",
        "Asia/Beirut",
    ];
    let name = rng.choice(zones).unwrap();
    let zone = find_zone(name, jiff::tz::db()).unwrap();
    let mut changes = zone.following("2006-01-01T00:00Z".parse().unwrap());
    let change = system_time(changes.nth(rng.usize(..30)).unwrap().timestamp());
    let minutes = (0..48 * 60).map(|n| change - 24 * HOUR + n * MINUTE);
    let local = |time| zone.to_datetime(Timestamp::try_from(time).unwrap());
    (name, minutes.map(|time| (time, local(time))).collect())
}

/// The model watches the local clock minute by minute. A frequent job runs whenever the clock
/// matches. A fixed time runs when the clock first reaches or passes it.
#[test]
fn runs_agree_with_a_model_that_watches_the_clock() {
    let list = |values: &[i8]| (values.iter().map(i8::to_string).collect::<Vec<_>>()).join(",");
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (zone, clock) = minutes_around_a_change(rng);
        let mut minutes = vec![rng.choice([0, 1, 30, 59]).unwrap(), rng.i8(0..60)];
        minutes.truncate(rng.usize(1..=2));
        let mut hours: Vec<_> = (0..rng.usize(1..=3)).map(|_| rng.i8(23..28) % 24).collect();
        let mut fields = [list(&minutes), list(&hours)];
        let kind = rng.u8(..4);
        if kind == 0 {
            (hours, fields[1]) = ((0..24).collect(), "*".into());
        } else if kind == 1 {
            (minutes, fields[0]) = (vec![0, 20, 40], "*/20".into());
        }
        let is_frequent = kind < 2;
        let matches =
            |time: DateTime| minutes.contains(&time.minute()) && hours.contains(&time.hour());

        let (mut runs, mut reached) = (Vec::new(), clock[0].1);
        for &(time, local) in &clock[1..] {
            let mut is_due = false;
            while reached < local {
                reached += MINUTE;
                is_due |= matches(reached);
            }
            if is_frequent {
                is_due = matches(local);
            }
            if is_due {
                runs.push(time);
            }
        }

        let schedule = Schedule::new(&format!("{} * * *", fields.join(" ")), zone).unwrap();
        let near_change =
            (0..20).map(|_| clock[21 * 60].0 + Duration::from_millis(rng.u64(..6 * 3_600_000)));
        for start in near_change.chain(runs.iter().copied()) {
            let next = schedule.next_after(start).unwrap();
            match runs.iter().find(|&&run| run > start) {
                Some(&run) => assert_eq!(next, run, "seed {seed}: {schedule} after {start:?}"),
                None => assert!(next > clock[clock.len() - 1].0, "seed {seed}: {schedule}"),
            }
        }
    }
}
