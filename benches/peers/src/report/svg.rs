//! The report as a chart for the docs: a bar for each line's ratio, on a logarithmic scale.

use super::Report;
use crate::engines::base_name;

const WIDTH: f64 = 860.0;
const TOP: f64 = 56.0;
const ROW: f64 = 16.0;
/// Where a ratio of 1 lies, and the width of each doubling.
const EVEN: f64 = 400.0;
const DOUBLING: f64 = 80.0;

fn x(ratio: f64) -> f64 {
    EVEN + DOUBLING * ratio.clamp(0.25, 16.0).log2()
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x='{x:.1}' y='{y}' text-anchor='{anchor}'>{words}</text>\n")
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, fill: &str) -> String {
    format!("<rect x='{x:.1}' y='{y}' width='{width:.1}' height='{height}' fill='{fill}'/>\n")
}

impl Report {
    pub fn svg(&self) -> String {
        let rows_height = ROW * self.verdicts().count() as f64;
        let height = TOP + rows_height + ROW;
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' \
             font-family='sans-serif' font-size='11'>\n"
        );
        svg += &rectangle(0.0, 0.0, WIDTH, height, "white");
        let title = "How many times better widerow is than the best of the rest. \
                     A tick marks the target: blue meets it, orange misses it.";
        svg += &text(WIDTH / 2.0, 20.0, "middle", title);
        for ratio in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
            svg += &rectangle(x(ratio), TOP, 1.0, rows_height, "#ddd");
            svg += &text(x(ratio), TOP - 8.0, "middle", &format!("{ratio}x"));
        }
        for (row, (entry, verdict)) in self.verdicts().enumerate() {
            let (y, end) = (TOP + ROW * row as f64, x(verdict.ratio));
            let fill = if verdict.is_met() { "#2b6cb0" } else { "#dd6b20" };
            svg += &text(x(0.25) - 8.0, y + 12.0, "end", &entry.name);
            svg += &rectangle(end.min(EVEN), y + 3.0, (end - EVEN).abs(), ROW - 6.0, fill);
            svg += &rectangle(x(verdict.needed) - 0.5, y + 1.0, 2.0, ROW - 2.0, "black");
            let label = format!("{:.2}x {}", verdict.ratio, base_name(&verdict.rival));
            svg += &text(x(16.0) + 8.0, y + 12.0, "start", &label);
        }
        svg + "</svg>\n"
    }
}
