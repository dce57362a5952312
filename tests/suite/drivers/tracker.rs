/// Follows the rows on standard input through the public interface of a generated module.
macro_rules! follow {
    ($model:ident, [$($input:ident)*], [$($output:ident)*]) => {{
        let mut tracker = $model::Tracker::default();
        for line in std::io::stdin().lines() {
            let line = line.unwrap();
            let mut numbers = line.split(' ').map(|word| word.parse::<$model::Real>().unwrap());
            let dt = numbers.next().unwrap();
            let input = $model::Input { $($input: numbers.next().unwrap()),* };
            let measured = $model::Output { $($output: numbers.next().unwrap()),* };
            let predicted = tracker.predict(&input, dt).unwrap();
            print!("{}", tracker.model().location as usize);
            $(print!(" {:?}", predicted.$output);)*
            println!();
            tracker.follow(&measured, &input, dt).unwrap();
        }
    }};
}
