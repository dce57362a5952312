/// Stands in for the crate, whose functions have other names than those of `std`.
#[allow(dead_code)]
mod libm {
    pub fn sin(x: f64) -> f64 { x.sin() }
    pub fn sinf(x: f32) -> f32 { x.sin() }
    pub fn cos(x: f64) -> f64 { x.cos() }
    pub fn exp(x: f64) -> f64 { x.exp() }
    pub fn log(x: f64) -> f64 { x.ln() }
    pub fn sqrt(x: f64) -> f64 { x.sqrt() }
    pub fn tanh(x: f64) -> f64 { x.tanh() }
    pub fn pow(x: f64, y: f64) -> f64 { x.powf(y) }
}

