//! The few shapes that the charts are made of.

use std::fmt::Write;

pub const INK: &str = "#1f2328";
pub const GRID: &str = "#d8dee4";
pub const PAPER: &str = "#ffffff";
/// Two colours that stay apart for colour-blind readers.
pub const SERIES: [&str; 2] = ["#0072b2", "#e08a00"];

pub type Point = (f64, f64);

pub struct Svg(String);

impl Svg {
    /// The chart brings its own background, so that it reads the same on light and dark pages.
    pub fn new(width: f64, height: f64, title: &str) -> Self {
        let mut svg = Self(format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
             font-family='Helvetica, Arial, sans-serif' font-size='12' fill='{INK}' role='img'>\n\
             <title>{title}</title>\n<rect width='{width}' height='{height}' rx='8' fill='{PAPER}'/>\n"
        ));
        _ = writeln!(svg.0, "<text x='16' y='28' font-size='16' font-weight='bold'>{title}</text>");
        svg
    }

    /// `anchor` is start, middle or end. The text is centred on the point's height.
    pub fn text(&mut self, (x, y): Point, anchor: &str, text: &str) {
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        _ = writeln!(self.0, "<text x='{x:.1}' y='{:.1}' text-anchor='{anchor}'>{text}</text>", y + 4.0);
    }

    pub fn line(&mut self, points: &[Point], colour: &str, width: f64, dashed: bool) {
        let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let (points, dashes) = (points.join(" "), if dashed { " stroke-dasharray='6 4'" } else { "" });
        _ = writeln!(
            self.0,
            "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='{width}'{dashes}/>"
        );
    }

    pub fn dot(&mut self, (x, y): Point, fill: &str, outline: &str) {
        _ = writeln!(
            self.0,
            "<circle cx='{x:.1}' cy='{y:.1}' r='3.5' fill='{fill}' stroke='{outline}' stroke-width='1.5'/>"
        );
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}

/// A logarithmic axis between two whole powers of `base`.
pub struct LogAxis {
    base: f64,
    low: i32,
    high: i32,
}

impl LogAxis {
    pub fn covering(base: f64, values: impl Iterator<Item = f64>) -> Self {
        let powers = values.map(|value| value.log(base));
        let (low, high) = powers.fold((0.0_f64, 1.0_f64), |(low, high), power| (low.min(power), high.max(power)));
        Self { base, low: low.floor() as i32, high: high.ceil() as i32 }
    }

    /// From 0 at the low end to 1 at the high end.
    pub fn share(&self, value: f64) -> f64 {
        (value.log(self.base) - f64::from(self.low)) / f64::from(self.high - self.low)
    }

    pub fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.low..=self.high).map(|power| self.base.powi(power))
    }
}

/// An axis from zero, in round steps.
pub struct LinearAxis {
    step: f64,
    end: f64,
}

impl LinearAxis {
    /// Ends at `end`, with at most `max_steps` steps.
    pub fn up_to(end: f64, max_steps: u8) -> Self {
        let end = end.max(f64::EPSILON);
        let least_step = end / f64::from(max_steps);
        let power = 10.0_f64.powf(least_step.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&step| step >= least_step);
        Self { step: step.unwrap_or(10.0 * power), end }
    }

    /// Ends at the first tick that no value is above.
    pub fn covering(values: impl Iterator<Item = f64>, max_steps: u8) -> Self {
        let Self { step, end } = Self::up_to(values.fold(0.0, f64::max), max_steps);
        Self { step, end: (end / step).ceil() * step }
    }

    /// From 0 at the low end to 1 at the high end.
    pub fn share(&self, value: f64) -> f64 {
        value / self.end
    }

    pub fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..).map(|steps| f64::from(steps) * self.step).take_while(|&tick| tick <= self.end)
    }
}
