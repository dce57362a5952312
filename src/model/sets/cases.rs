//! Symbolic execution: every way that a computation can go, as a decision tree over inequalities.

use super::{Literal, Region};
use crate::model::Inequality;

/// Trees are walked recursively. No readable model asks this many questions in one instant.
const MOST_DECISIONS: usize = 200;

/// A tree outgrew its [`Budget`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct TooManyCases;

/// How many more steps of work may be done. The number of cases can grow exponentially with the model.
#[derive(Debug)]
pub(crate) struct Budget(pub(crate) usize);

impl Budget {
    pub(crate) fn spend(&mut self, steps: usize) -> Result<(), TooManyCases> {
        self.0 = self.0.checked_sub(steps).ok_or(TooManyCases)?;
        Ok(())
    }
}

/// One run of a computation. It answers the computation's questions, consistently.
#[derive(Debug)]
pub(crate) struct Path {
    region: Region,
    /// The answer to each open question. Those past the end are yes.
    answers: Vec<bool>,
    /// What yes and no meant, for each open question so far.
    questions: Vec<[Literal; 2]>,
}

impl Path {
    /// Whether `inequality` holds on this path.
    pub(crate) fn decide(&mut self, inequality: Inequality) -> bool {
        let yes = Literal::new(inequality);
        let no = yes.negated();
        self.choose(yes, no)
    }

    /// Chooses between two cases that cover all states and may overlap. `true` is the first.
    pub(crate) fn choose(&mut self, yes: Literal, no: Literal) -> bool {
        if !self.region.allows(&yes) || self.region.0.contains(&no) {
            return false;
        }
        if !self.region.allows(&no) || self.region.0.contains(&yes) || self.questions.len() > MOST_DECISIONS {
            return true;
        }
        let answer = self.answers.get(self.questions.len()).copied().unwrap_or(true);
        self.region.0.push(if answer { yes.clone() } else { no.clone() });
        self.questions.push([yes, no]);
        answer
    }
}

/// The result of a computation at each state.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Cases<T> {
    Leaf(T),
    Split(Box<[(Literal, Cases<T>); 2]>),
}

impl<T: PartialEq> Cases<T> {
    /// Runs `compute` once for each way that its questions can be answered within `region`.
    pub(crate) fn explore<E: From<TooManyCases>>(
        region: &Region,
        budget: &mut Budget,
        mut compute: impl FnMut(&mut Path) -> Result<T, E>,
    ) -> Result<Self, E> {
        Self::grow(region, Vec::new(), budget, &mut compute)
    }

    fn grow<E: From<TooManyCases>>(
        region: &Region,
        answers: Vec<bool>,
        budget: &mut Budget,
        compute: &mut impl FnMut(&mut Path) -> Result<T, E>,
    ) -> Result<Self, E> {
        let mut path = Path { region: region.clone(), answers, questions: Vec::new() };
        let mut tree = Self::Leaf(compute(&mut path)?);
        budget.spend(1 + path.questions.len())?;
        if path.questions.len() > MOST_DECISIONS {
            return Err(TooManyCases.into());
        }
        for (index, [yes, no]) in path.questions.into_iter().enumerate().skip(path.answers.len()).rev() {
            let mut answers = path.answers.clone();
            answers.resize(index, true);
            answers.push(false);
            tree = Self::split((yes, tree), (no, Self::grow(region, answers, budget, compute)?));
        }
        Ok(tree)
    }

    fn split(yes: (Literal, Self), no: (Literal, Self)) -> Self {
        if yes.1 == no.1 { yes.1 } else { Self::Split(Box::new([yes, no])) }
    }

    /// The same cases with other results. A question that then makes no difference is dropped.
    pub(crate) fn map<U: PartialEq>(&self, change: &mut impl FnMut(&T) -> U) -> Cases<U> {
        match self {
            Self::Leaf(result) => Cases::Leaf(change(result)),
            Self::Split(sides) => {
                let [yes, no] = sides.each_ref().map(|(literal, cases)| (literal.clone(), cases.map(change)));
                Cases::split(yes, no)
            }
        }
    }

    /// Each result with the region that gives it.
    pub(crate) fn leaves(&self) -> Vec<(Region, &T)> {
        let mut found = Vec::new();
        self.visit(&mut Region::default(), &mut |region, result| {
            found.extend(Region::default().and(region.0.iter().cloned()).map(|region| (region, result)));
            true
        });
        found
    }

    /// Whether each result that can occur in `region` passes `test`.
    pub(crate) fn all_in(&self, region: &Region, mut test: impl FnMut(&T) -> bool) -> bool {
        self.visit(&mut region.clone(), &mut |_, result| test(result))
    }

    fn visit<'a>(&'a self, region: &mut Region, visitor: &mut impl FnMut(&Region, &'a T) -> bool) -> bool {
        match self {
            Self::Leaf(result) => visitor(region, result),
            Self::Split(sides) => sides.iter().all(|(literal, cases)| {
                if !region.allows(literal) {
                    return true;
                }
                region.0.push(literal.clone());
                let passed = cases.visit(region, visitor);
                region.0.pop();
                passed
            }),
        }
    }
}
