//! Results as tables in Markdown, aligned for the terminal.

use std::fmt;

pub(super) struct Table {
    title: String,
    headings: Vec<String>,
    rows: Vec<(Vec<String>, Option<bool>)>,
}

pub(super) struct Verdict {
    target: String,
    met: bool,
}

impl Verdict {
    pub(super) fn at_least(target: f64, figure: f64) -> Self {
        Self { target: format!(">= {target:.2}"), met: figure >= target }
    }

    pub(super) fn at_most(target: f64, figure: f64) -> Self {
        Self { target: format!("<= {target:.2}"), met: figure <= target }
    }
}

impl Table {
    /// `columns` are those between the row's name and its target.
    pub(super) fn new(title: impl Into<String>, columns: &[&[&str]]) -> Self {
        let headings = [&[""][..], &columns.concat(), &["target", "met"]].concat();
        Self { title: title.into(), headings: headings.into_iter().map(String::from).collect(), rows: Vec::new() }
    }

    /// A row without a verdict is there to explain others.
    pub(super) fn add(
        &mut self,
        name: &str,
        figures: impl IntoIterator<Item = String>,
        verdict: impl Into<Option<Verdict>>,
    ) {
        let mut cells = vec![name.to_owned()];
        cells.extend(figures);
        let verdict = verdict.into();
        let met = verdict.as_ref().map(|verdict| verdict.met);
        cells.extend(
            verdict.map_or_else(Default::default, |it| [it.target, if it.met { "yes" } else { "NO" }.to_owned()]),
        );
        assert_eq!(cells.len(), self.headings.len());
        self.rows.push((cells, met));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = bool> {
        self.rows.iter().filter_map(|&(_, met)| met)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || std::iter::once(&self.headings).chain(self.rows.iter().map(|(cells, _)| cells));
        let width = |column: usize| lines().map(|cells| cells[column].len()).max().unwrap_or(0);
        let rule = |column| "-".repeat(width(column) - 1) + if column == 0 { "-" } else { ":" };
        let rule: Vec<_> = (0..self.headings.len()).map(rule).collect();

        writeln!(f, "{}\n", self.title)?;
        for cells in [&self.headings, &rule].into_iter().chain(lines().skip(1)) {
            write!(f, "| {:<1$} |", cells[0], width(0))?;
            for (column, cell) in cells.iter().enumerate().skip(1) {
                write!(f, " {cell:>0$} |", width(column))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
