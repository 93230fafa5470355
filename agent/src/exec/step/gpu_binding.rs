//! Which of its step's GPUs a task is shown.

use berth_proto::v1;

/// The UUIDs of the GPUs that a task may see. `tasks` are all of the step's tasks on this node.
pub fn shown<'a>(tasks: &'a [v1::Task], local_rank: usize, binding: Option<&v1::GpuBinding>) -> Vec<&'a String> {
    let Some(v1::GpuBinding { masks }) = binding else { return tasks[local_rank].gpus.iter().collect() };
    let mut all = Vec::new();
    for gpu in tasks.iter().flat_map(|task| &task.gpus) {
        if !all.contains(&gpu) {
            all.push(gpu);
        }
    }
    if all.is_empty() {
        return all;
    }
    // Without masks the GPUs are divided evenly, and tasks share one if there are too few.
    if masks.is_empty() {
        let [first, end] = [local_rank, local_rank + 1].map(|rank| rank * all.len() / tasks.len());
        return all[first..end.max(first + 1)].to_vec();
    }
    let mask = masks[local_rank % masks.len()];
    // Bits past the last GPU wrap around to the first.
    let is_shown = |at: usize| (at % 64..64).step_by(all.len()).any(|bit| mask >> bit & 1 == 1);
    all.iter().enumerate().filter(|(at, _)| is_shown(*at)).map(|(_, gpu)| *gpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_binding_picks_among_all_of_the_steps_gpus() {
        let task = |gpus: &str| v1::Task { gpus: gpus.chars().map(String::from).collect(), ..Default::default() };
        for (own, masks, expected) in [
            ("a b c", None, "a b c"),
            ("a b c", Some(vec![u64::MAX]), "abc abc abc"),
            ("a b c", Some(vec![4, 3]), "c ab c"),
            ("ab ab ab", Some(vec![1, 2, 4]), "a b a"),
            ("abcd abcd", Some(vec![]), "ab cd"),
            ("ab ab ab ab", Some(vec![]), "a a b b"),
            (" ", Some(vec![]), " "),
        ] {
            let (tasks, binding) =
                (Vec::from_iter(own.split(' ').map(task)), masks.map(|masks| v1::GpuBinding { masks }));
            let each = |rank| String::from_iter(shown(&tasks, rank, binding.as_ref()).into_iter().cloned());
            assert_eq!(Vec::from_iter((0..tasks.len()).map(each)).join(" "), expected, "{own}");
        }
    }
}
