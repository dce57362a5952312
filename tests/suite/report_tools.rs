//! The report in a real browser.

use std::process::Command;

use modeforge::check::Options;

use crate::commands::{Folder, finish};
use crate::systems;

/// Writes into the title what the browser has laid out: each picture's size, any foreign element, and any overflow.
const PROBE: &str = "<script>onload = () => {
    const drawn = [...document.querySelectorAll('svg')].map(svg => svg.getBoundingClientRect());
    const sized = drawn.filter(box => box.width > 300 && box.height > 80).length;
    const foreign = document.querySelectorAll('body img, body b, body a, body link').length;
    const overflows = document.documentElement.scrollWidth > innerWidth;
    document.title = `${sized} of ${drawn.length} drawn, ${foreign} foreign, overflow ${overflows}`;
};</script></head>";

#[test]
fn chromium_lays_out_every_plot_and_keeps_names_as_text() {
    let system = systems::hostile_names();
    let mut trace = system.truth.clone();
    trace.name = "<img src=x><b>.csv".into();
    let html = modeforge::report::report(&system.automaton, &[trace], &Options::default()).unwrap();
    assert!(!html.contains("<script"));
    let folder = Folder::new();
    let page = folder.write("report.html", html.replace("default-src 'none';", "").replace("</head>", PROBE));

    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--window-size=1100,900"]);
    // Chromium refuses to run its sandbox as root.
    if finish(Command::new("id").arg("-u")).stdout.trim() == "0" {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", folder.path().join("profile").display()));
    let dom = finish(chromium.arg("--dump-dom").arg(page)).stdout;
    assert!(dom.contains("<title>16 of 16 drawn, 0 foreign, overflow false</title>"), "{:.600}", dom);
    assert!(dom.contains("&lt;img src=x&gt;&lt;b&gt;.csv"));
}
