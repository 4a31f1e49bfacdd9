//! Prometheus's text format 0.0.4, which every scraper and `promtool check metrics` read.

use std::fmt::Write;

use crate::meter::{Histogram, Scale};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Something with labels, as they stand between the braces. Their values are names of tenants and subscribers, which
/// have no character that needs escaping.
pub type Labelled<T> = (String, T);

#[derive(Default)]
pub struct Text(pub String);

impl Text {
    /// A counter if the name ends in `_total`, and else a gauge.
    pub fn family<T>(&mut self, name: &str, help: &str, all: &[Labelled<T>], value: impl Fn(&T) -> f64) {
        self.head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" }, all);
        all.iter().for_each(|(labels, each)| self.line(name, "", labels, value(each)));
    }

    pub fn histograms<T, S: Scale>(
        &mut self,
        name: &str,
        help: &str,
        all: &[Labelled<T>],
        of: fn(&T) -> &Histogram<S>,
    ) {
        self.head(name, help, "histogram", all);
        for (labels, each) in all {
            let histogram = of(each);
            let bounds = histogram.cumulative().map(|(bound, count)| (bound.to_string(), count));
            for (bound, count) in bounds.chain([("+Inf".into(), histogram.count())]) {
                self.line(name, "_bucket", &format!("{labels},le=\"{bound}\""), count as f64);
            }
            self.line(name, "_sum", labels, histogram.sum());
            self.line(name, "_count", labels, histogram.count() as f64);
        }
    }

    fn head<T>(&mut self, name: &str, help: &str, kind: &str, all: &[T]) {
        if !all.is_empty() {
            let _ = writeln!(self.0, "# HELP changehub_{name} {help}\n# TYPE changehub_{name} {kind}");
        }
    }

    fn line(&mut self, name: &str, suffix: &str, labels: &str, value: f64) {
        let _ = match labels {
            "" => writeln!(self.0, "changehub_{name}{suffix} {value}"),
            _ => writeln!(self.0, "changehub_{name}{suffix}{{{labels}}} {value}"),
        };
    }
}
