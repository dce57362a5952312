//! Follows the sump's log on standard input, as a device would follow its sensors, and predicts a minute ahead.

mod sump;

use sump::{Input, Output, PERIOD, Tracker};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut tracker = Tracker::default();
    for (row, line) in std::io::stdin().lines().skip(1).enumerate() {
        let line = line?;
        let [time, level, inflow] = line.split(',').collect::<Vec<_>>()[..] else { continue };
        let input = Input { inflow: inflow.parse()? };
        tracker.follow(&Output { level: level.parse()? }, &input, PERIOD).expect("the model is stable");
        if row % 150 == 30 {
            let ahead = tracker.predict(&input, 60.0).expect("the model is stable");
            println!("{time}: {level} m now, {:.3} m in a minute", ahead.level);
        }
    }
    Ok(())
}
