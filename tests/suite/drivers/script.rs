/// Obeys the script on standard input, as `script.c` does, through the public interface of the module `plant`.
macro_rules! obey {
    ([$($state:ident)*], [$($input:ident)*], [$($output:ident)*]) => {{
        let (mut model, mut tracker) = (plant::Model::default(), plant::Tracker::default());
        for line in std::io::stdin().lines() {
            let line = line.unwrap();
            let mut numbers = line[2..].split(' ').map(|word| word.parse::<f64>().unwrap());
            let mut next = || numbers.next().unwrap() as plant::Real;
            let (count, dt) = (next() as usize, next());
            let input = plant::Input { $($input: next()),* };
            let worked = match &line[..1] {
                "s" => (0..count).all(|_| model.step(&input, dt).is_ok()),
                "w" => model.step_with(|_| input, dt).is_ok(),
                "f" => tracker.follow(&plant::Output { $($output: next()),* }, &input, dt).map(|()| model = *tracker.model()).is_ok(),
                "p" => tracker.predict(&input, dt).is_ok(),
                _ => {
                    model.time = dt;
                    true
                }
            };
            let output = model.output(&input);
            print!("{} {:?} {:?} {}", u8::from(worked), f64::from(model.time), f64::from(model.dwell), model.location as usize);
            $(print!(" {:?}", f64::from(output.$output));)*
            $(print!(" {:?}", f64::from(model.state.$state));)*
            println!();
        }
    }};
}

/// A discrete model has no `step_with`.
trait Rows {
    fn step_with(&mut self, input: impl Fn(plant::Real) -> plant::Input, dt: plant::Real) -> Result<(), plant::Diverged>;
}

impl Rows for plant::Model {
    fn step_with(&mut self, input: impl Fn(plant::Real) -> plant::Input, dt: plant::Real) -> Result<(), plant::Diverged> {
        self.step(&input(0.0), dt)
    }
}
