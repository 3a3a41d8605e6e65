//! Applies rules from the leaves upwards until none applies.

use super::{Captures, Pattern};
use crate::error::{Result, bail};
use crate::graph::{NodeMap, UOp};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;

/// How many rewrites may wait on one another, each working on the result of the one before.
const MAX_NESTED_REWRITES: usize = 10_000;
/// How many of the latest rewrites an error takes its rule names from.
const RECENT_REWRITES: usize = 64;

type Action = Arc<dyn Fn(&UOp, &Captures) -> Result<Option<UOp>> + Send + Sync>;

/// A pattern, and what to replace its matches with.
#[derive(Clone)]
pub struct Rule {
    name: Arc<str>,
    pattern: Pattern,
    action: Action,
}

impl Rule {
    /// The action gets the matched node and the captures, and returns the replacement or declines.
    pub fn new(
        name: &str,
        pattern: Pattern,
        action: impl Fn(&UOp, &Captures) -> Result<Option<UOp>> + Send + Sync + 'static,
    ) -> Rule {
        Rule { name: name.into(), pattern, action: Arc::new(action) }
    }

    /// What errors call it.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// Rules in order of priority, indexed by the operation at their root.
pub struct Rules {
    rules: Vec<Rule>,
    by_op: FxHashMap<&'static str, Vec<usize>>,
    for_any_op: Vec<usize>,
}

impl Rules {
    /// Earlier rules are tried first.
    pub fn new(rules: impl IntoIterator<Item = Rule>) -> Rules {
        let rules: Vec<_> = rules.into_iter().collect();
        let applicable = |op: &'static str| {
            (0..rules.len())
                .filter(|&at| rules[at].pattern.ops.is_empty() || rules[at].pattern.ops.contains(&op))
                .collect()
        };
        let by_op = rules.iter().flat_map(|rule| &rule.pattern.ops).map(|&op| (op, applicable(op))).collect();
        Rules { by_op, for_any_op: applicable(""), rules }
    }

    /// The first rule that changes this node, and what it gives.
    pub fn rewrite_once(&self, node: &UOp) -> Result<Option<(&str, UOp)>> {
        for &at in self.by_op.get(node.op().name()).unwrap_or(&self.for_any_op) {
            let rule = &self.rules[at];
            for captures in rule.pattern.matches(node)? {
                if let Some(replacement) = (rule.action)(node, &captures)?.filter(|replacement| replacement != node) {
                    return Ok(Some((&rule.name, replacement)));
                }
            }
        }
        Ok(None)
    }
}

/// One rewriting of a graph. It remembers what each node became.
pub struct Rewriter<'r> {
    rules: &'r Rules,
    sources_first: bool,
    settled: NodeMap<UOp>,
}

enum Step {
    Enter(UOp),
    /// The node's sources are settled.
    Rebuild(UOp),
    /// The first node becomes whatever the second settled as.
    Forward(UOp, UOp),
}

impl<'r> Rewriter<'r> {
    /// Rules see a node once its sources are settled.
    pub fn new(rules: &'r Rules) -> Self {
        Rewriter { rules, sources_first: true, settled: NodeMap::default() }
    }

    /// Rules see a node before its sources are rewritten, and again afterwards.
    pub fn root_first(rules: &'r Rules) -> Self {
        Rewriter { sources_first: false, ..Rewriter::new(rules) }
    }

    /// What a node that has been visited became.
    pub(crate) fn settled(&self, node: &UOp) -> Option<&UOp> {
        self.settled.get(node)
    }

    /// The root, once no rule applies to anything beneath it.
    pub fn rewrite(&mut self, root: &UOp) -> Result<UOp> {
        let mut steps = vec![Step::Enter(root.clone())];
        let (mut waiting, mut recent) = (FxHashSet::default(), VecDeque::new());
        while let Some(step) = steps.pop() {
            let (node, rewritten) = match step {
                Step::Enter(node) if self.settled.contains_key(&node) => continue,
                Step::Enter(node) => {
                    let early = if self.sources_first { None } else { self.rules.rewrite_once(&node)? };
                    if early.is_none() {
                        steps.push(Step::Rebuild(node.clone()));
                        steps.extend(node.src().iter().rev().cloned().map(Step::Enter));
                        continue;
                    }
                    (node, early)
                }
                Step::Rebuild(node) => {
                    let src: Vec<_> = node.src().iter().map(|source| self.settled[source].clone()).collect();
                    let rebuilt = node.with_sources(&src)?;
                    let rewritten = self.rules.rewrite_once(&rebuilt)?;
                    if rewritten.is_none() {
                        self.settled.insert(rebuilt.clone(), rebuilt.clone());
                        self.settled.insert(node, rebuilt);
                        continue;
                    }
                    (node, rewritten)
                }
                Step::Forward(node, replacement) => {
                    waiting.remove(&node);
                    self.settled.insert(node, self.settled[&replacement].clone());
                    continue;
                }
            };
            let Some((rule, replacement)) = rewritten else { continue };
            recent.truncate(RECENT_REWRITES);
            recent.push_front(rule);
            if !waiting.insert(node.clone()) || waiting.len() > MAX_NESTED_REWRITES {
                let mut names = Vec::from(recent);
                names.sort_unstable();
                names.dedup();
                bail!(Runtime, "graph_rewrite: these rules never settle on {node:?}: {}", names.join(", "));
            }
            steps.extend([Step::Forward(node, replacement.clone()), Step::Enter(replacement)]);
        }
        Ok(self.settled[root].clone())
    }
}

/// The graph once no rule applies anywhere in it, or an error naming the rules if that never happens.
pub fn graph_rewrite(root: &UOp, rules: &Rules) -> Result<UOp> {
    Rewriter::new(rules).rewrite(root)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::scalar::BinaryOp::{Add, Mul};

    #[test]
    fn rules_that_undo_each_other_are_named() {
        let pair = |op| Pattern::binary(op, Pattern::var("a"), Pattern::var("b"));
        let rules = Rules::new([
            Rule::new("sum to product", pair(Add), |_, m| m["a"].mul(&m["b"]).map(Some)),
            Rule::new("product to sum", pair(Mul), |_, m| m["a"].add(&m["b"]).map(Some)),
        ]);
        let sum = UOp::arange(3.into(), DType::Int32).unwrap().add(2).unwrap();
        assert!(graph_rewrite(&sum, &rules).unwrap_err().to_string().ends_with("product to sum, sum to product"));
    }
}
