//! Orders a plan's steps so that little is in memory at once, and so that an input is overwritten after its last read.

use crate::kernel::{BufferId, Plan, Step};
use smallvec::SmallVec;
use std::cmp::Reverse;

/// A buffer with no more users left than the first number is freed early, if that takes no more tasks than the second.
const MAX_LAST_USERS: usize = 4;
const MAX_HURRIED: usize = 12;

/// Consecutive steps that fill one buffer. They stay together.
struct Task {
    steps: usize,
    /// The tasks that must come before it.
    needs: Vec<usize>,
    temporaries: Vec<BufferId>,
    /// The size of the largest buffer that it writes.
    filled: usize,
}

/// Takes each task after those that it needs, and counts the memory that this takes.
struct Walk<'a> {
    tasks: &'a [Task],
    bytes: &'a [usize],
    /// For each temporary and each task, the tasks that use it.
    users: &'a [Vec<usize>],
    followers: &'a [Vec<usize>],
    hurries: bool,
    order: Vec<usize>,
    is_done: Vec<bool>,
    unmet_needs: Vec<usize>,
    users_left: Vec<usize>,
    live_bytes: usize,
    peak_bytes: usize,
}

impl Walk<'_> {
    fn is_unborn(&self, buffer: BufferId) -> bool {
        self.users_left[buffer] == self.users[buffer].len()
    }

    fn take(&mut self, task: usize, wanted_less: &mut Vec<BufferId>) {
        let temporaries = &self.tasks[task].temporaries;
        self.live_bytes +=
            temporaries.iter().filter(|&&id| self.is_unborn(id)).map(|&id| self.bytes[id]).sum::<usize>();
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        for &id in temporaries {
            self.users_left[id] -= 1;
            self.live_bytes -= if self.users_left[id] == 0 { self.bytes[id] } else { 0 };
        }
        self.followers[task].iter().for_each(|&follower| self.unmet_needs[follower] -= 1);
        self.is_done[task] = true;
        self.order.push(task);
        wanted_less.extend(temporaries);
    }

    /// The buffer's last users with all that they still need, if those are few and free more than they fill.
    fn tasks_that_free(&self, buffer: BufferId) -> Option<SmallVec<[usize; MAX_HURRIED]>> {
        if !(1..=MAX_LAST_USERS).contains(&self.users_left[buffer]) {
            return None;
        }
        let mut found: SmallVec<[_; MAX_HURRIED]> =
            SmallVec::from_iter(self.users[buffer].iter().copied().filter(|&task| !self.is_done[task]));
        let mut at = 0;
        while let Some(&task) = found.get(at) {
            if found.len().max(self.unmet_needs[task]) > MAX_HURRIED {
                return None;
            }
            for &need in self.tasks[task].needs.iter().filter(|&&need| !self.is_done[need]) {
                found.extend((!found.contains(&need)).then_some(need));
            }
            at += 1;
        }
        let mut touched = Vec::from_iter(found.iter().flat_map(|&task| &self.tasks[task].temporaries).copied());
        touched.sort_unstable();
        let (mut filled, mut freed) = (0, 0);
        for uses in touched.chunk_by(|a, b| a == b) {
            filled += if self.is_unborn(uses[0]) { self.bytes[uses[0]] } else { 0 };
            freed += if self.users_left[uses[0]] == uses.len() { self.bytes[uses[0]] } else { 0 };
        }
        (freed > filled).then_some(found)
    }

    /// The other tasks that are ready to read what this one does, and fill little. They go first, so that this one may
    /// write over what it reads.
    fn light_readers(&self, task: usize) -> SmallVec<[usize; MAX_LAST_USERS]> {
        let mut found = SmallVec::new();
        let is_worthwhile =
            |&&id: &&BufferId| self.users_left[id] <= MAX_LAST_USERS && self.bytes[id] <= self.tasks[task].filled;
        for &id in self.tasks[task].temporaries.iter().filter(is_worthwhile) {
            for &other in self.users[id].iter().filter(|&&other| !self.is_done[other] && self.unmet_needs[other] == 0) {
                let is_light = 16 * self.tasks[other].filled < self.bytes[id];
                found.extend((is_light && !found.contains(&other)).then_some(other));
            }
        }
        found
    }

    /// Depth first, without recursion. After each task come those that it lets free memory.
    fn reach(&mut self, goal: usize) {
        let (mut path, mut wanted_less) = (vec![(goal, 0)], Vec::new());
        while let Some((task, next)) = path.pop() {
            match self.tasks[task].needs.get(next) {
                _ if self.is_done[task] => {}
                Some(&need) => path.extend([(task, next + 1), (need, 0)]),
                None => {
                    self.light_readers(task).into_iter().for_each(|reader| self.take(reader, &mut wanted_less));
                    self.take(task, &mut wanted_less)
                }
            }
            while self.hurries
                && let Some(buffer) = wanted_less.pop()
            {
                let mut hurried = self.tasks_that_free(buffer).unwrap_or_default();
                while let Some(ready) = hurried.iter().position(|&task| self.unmet_needs[task] == 0) {
                    self.take(hurried.remove(ready), &mut wanted_less);
                }
            }
        }
    }
}

fn tasks_of(plan: &mut Plan, is_lasting: &[bool]) -> (Vec<Task>, Vec<Vec<usize>>) {
    let mut last_writer = vec![None; plan.bytes.len()];
    // Of each buffer, since it was last written.
    let mut readers = vec![Vec::new(); plan.bytes.len()];
    let mut tasks = Vec::new();
    for (number, steps) in plan.steps.chunk_by_mut(|a, b| a.written()[0] == b.written()[0]).enumerate() {
        let (written, mut used) = (Vec::from_iter(steps.iter().flat_map(Step::written)), Vec::new());
        steps.iter_mut().for_each(|step| step.for_each_buffer(|id| used.push(*id)));
        used.sort_unstable();
        used.dedup();
        let mut needs = Vec::from_iter(used.iter().filter_map(|&id| last_writer[id]));
        let filled = written.iter().map(|&id| plan.bytes[id]).max().unwrap_or(0);
        for id in written {
            needs.append(&mut readers[id]);
            last_writer[id] = Some(number);
        }
        used.iter().filter(|&&id| last_writer[id] != Some(number)).for_each(|&id| readers[id].push(number));
        needs.sort_unstable();
        needs.dedup();
        used.retain(|&id| id >= plan.inputs && !is_lasting[id]);
        tasks.push(Task { steps: steps.len(), needs, temporaries: used, filled });
    }
    (tasks, readers)
}

/// For each of `count` items, the tasks that list it.
fn listers(tasks: &[Task], count: usize, list: fn(&Task) -> &[usize]) -> Vec<Vec<usize>> {
    let mut found = vec![Vec::new(); count];
    for (number, task) in tasks.iter().enumerate() {
        list(task).iter().for_each(|&item| found[item].push(number));
    }
    found
}

/// The last task to read a donated input may write over it. So a reader that no other task needs, such as a weight's
/// update, is made to wait for the rest. Such readers do not wait for each other, which could make a cycle.
fn put_updates_last(tasks: &mut [Task], readers: &[Vec<usize>], donated: &[BufferId]) {
    let followers = listers(tasks, tasks.len(), |task| &task.needs);
    for readers in donated.iter().map(|&input| &readers[input]) {
        let (ends, others): (Vec<usize>, Vec<usize>) = readers.iter().partition(|&&task| followers[task].is_empty());
        ends.iter().rev().take(MAX_LAST_USERS).for_each(|&end| tasks[end].needs.extend(&others));
    }
    for task in tasks {
        task.needs.sort_unstable();
        task.needs.dedup();
    }
}

/// `lasting` are the buffers that outlive the plan.
pub(super) fn for_low_peak(plan: &mut Plan, lasting: &[BufferId], donated: &[BufferId]) {
    if plan.steps.len() < 3 {
        return;
    }
    let mut is_lasting = vec![false; plan.bytes.len()];
    lasting.iter().for_each(|&id| is_lasting[id] = true);
    let (mut tasks, readers) = tasks_of(plan, &is_lasting);
    let mut depths = Vec::<usize>::new();
    for task in &tasks {
        depths.push(task.needs.iter().map(|&need| depths[need] + 1).max().unwrap_or(0));
    }
    put_updates_last(&mut tasks, &readers, donated);

    let users = listers(&tasks, plan.bytes.len(), |task| &task.temporaries);
    let followers = listers(&tasks, tasks.len(), |task| &task.needs);
    let walk = |tasks: &[Task], goals: &[usize], hurries: bool| {
        let mut walk = Walk {
            tasks,
            bytes: &plan.bytes,
            users: &users,
            followers: &followers,
            hurries,
            order: Vec::new(),
            is_done: vec![false; tasks.len()],
            unmet_needs: tasks.iter().map(|task| task.needs.len()).collect(),
            users_left: users.iter().map(Vec::len).collect(),
            live_bytes: 0,
            peak_bytes: 0,
        };
        goals.iter().for_each(|&goal| walk.reach(goal));
        (walk.peak_bytes, walk.order)
    };
    let all = Vec::from_iter(0..tasks.len());
    let (as_built, hurried) = (walk(&tasks, &all, false), walk(&tasks, &all, true));
    // With the longest chain first, the short ones that join it are computed just in time.
    tasks.iter_mut().for_each(|task| task.needs.sort_by_key(|&need| Reverse(depths[need])));
    let mut ends = Vec::from_iter(all.into_iter().filter(|&task| followers[task].is_empty()));
    ends.sort_by_key(|&task| depths[task]);
    let by_depth = walk(&tasks, &ends, true);

    // The order of building keeps each value close to its readers, which is worth a little memory.
    let choices = [(as_built.0 - as_built.0 / 16, as_built.1), hurried, by_depth];
    let (_, order) = choices.into_iter().min_by_key(|choice| choice.0).expect("there are three");
    let mut steps = std::mem::take(&mut plan.steps).into_iter();
    let mut by_task = Vec::from_iter(tasks.iter().map(|task| Vec::from_iter(steps.by_ref().take(task.steps))));
    order.into_iter().for_each(|task| plan.steps.append(&mut by_task[task]));
}
