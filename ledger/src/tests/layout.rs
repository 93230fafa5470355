//! G2 for the way that tasks lie on a node.

use super::*;

/// Node `a` has two sockets of four cores with two threads, and a GPU near each.
fn try_booking(resources: Resources, share: Share) -> Result<(), ApplyError> {
    let mut test = TestLedger::new();
    let shape = |node: &mut Node| {
        node.spec.topology = Arc::new(Topology::uniform(1, 2, 4, 2));
        (0..)
            .zip(&mut node.spec.gpus)
            .for_each(|(socket, gpu)| gpu.near_cores = (socket * 4..socket * 4 + 4).collect());
    };
    test.put("a", shape).unwrap();
    let id = test.submit(Kind::StreamedJob, resources);
    test.update(id, [book(placement(0, [share]))]).map(drop)
}

fn holding(tasks: u32, cores: &[u32], gpus: &[u32]) -> Share {
    Share { tasks, cpus: 2 * cores.len() as u32, cores: cores.iter().copied().collect(), ..share("a", 0, gpus) }
}

fn asking(edit: fn(&mut Resources, &mut Gpus)) -> Resources {
    let (mut resources, mut gpus) = Default::default();
    edit(&mut resources, &mut gpus);
    Resources { gpus: (gpus != Gpus::default()).then_some(gpus), ..resources }
}

#[test]
fn apply_takes_a_share_that_lies_as_asked_and_refuses_one_that_does_not() {
    let bound = |threads: [u32; 2]| {
        let binding = Binding { threads: threads.map(Thread).into(), threads_per_task: 1, ..Binding::default() };
        Share { binding, ..holding(2, &[0], &[]) }
    };
    let specializing = |core| {
        let binding = Binding { specialized_cores: [core].into_iter().collect(), ..Binding::default() };
        Share { binding, ..holding(1, &[0, 1, 2, 3, 4, 5, 6, 7], &[]) }
    };
    let (layout, tasks) = ("do not hold the tasks in the way that was asked for", "its tasks do not match");
    let two_tasks = || asking(|r, _| r.tasks = Some(2));
    for (resources, right, wrong, cause) in [
        (
            asking(|r, _| (r.tasks, r.layout.tasks_per_socket) = (Some(2), Some(1))),
            holding(2, &[0, 4], &[]),
            holding(2, &[0, 1], &[]),
            layout,
        ),
        (
            asking(|r, _| (r.tasks, r.layout.tasks_per_core) = (Some(2), Some(1))),
            holding(2, &[0, 1], &[]),
            holding(2, &[0], &[]),
            layout,
        ),
        (
            asking(|r, _| (r.tasks, r.layout.threads_per_core) = (Some(2), Some(1))),
            holding(2, &[0, 1], &[]),
            holding(2, &[0], &[]),
            layout,
        ),
        (
            asking(|_, g| (g.total, g.bind_cores) = (Some(1), true)),
            holding(1, &[4], &[1]),
            holding(1, &[0], &[1]),
            layout,
        ),
        (
            asking(|r, g| (g.per_socket, r.layout.sockets_per_node) = (Some(1), Some(1))),
            holding(1, &[0, 4], &[0, 1]),
            holding(1, &[0, 4], &[0]),
            layout,
        ),
        (asking(|r, _| (r.exclusive, r.layout.core_spec) = (true, Some(1))), specializing(7), specializing(0), layout),
        (
            asking(|r, g| (g.total, r.layout.tasks_per_gpu) = (Some(1), Some(2))),
            holding(2, &[0], &[0]),
            holding(1, &[0], &[0]),
            "1 tasks, but 2",
        ),
        (
            asking(|r, _| (r.tasks, r.cpus_per_task, r.layout.overcommit) = (Some(9), Some(3), true)),
            holding(9, &[0, 1], &[]),
            holding(9, &[0], &[]),
            "2 CPUs, but 3",
        ),
        (two_tasks(), bound([0, 1]), bound([0, 0]), tasks),
        (two_tasks(), bound([0, 1]), bound([0, 16]), tasks),
        (two_tasks(), bound([0, 1]), bound([0, 2]), layout),
    ] {
        assert_eq!(try_booking(resources.clone(), right), Ok(()));
        let refusal = try_booking(resources, wrong).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal:?} should say {cause:?}");
    }
}

#[test]
fn an_arbitrary_distribution_fixes_the_tasks_on_each_node() {
    let list: Vec<NodeName> = ["b", "a", "b"].map(|name| name.parse().unwrap()).into();
    let mut resources = Resources { named_nodes: list.iter().cloned().collect(), ..Resources::default() };
    resources.layout.distribution = Distribution::Arbitrary(list.into_iter().collect());
    let mut test = TestLedger::new();
    let id = test.submit(Kind::StreamedJob, resources);
    let on = |node, tasks| Share { tasks, cpus: 2, cores: BitSet::first_n(2), ..share(node, 0, &[]) };
    assert_refused!(
        test.update(id, [book(placement(0, [on("a", 2), on("b", 1)]))]),
        ApplyError::InvalidPlacement { .. }
    );
    test.update(id, [book(placement(0, [on("a", 1), on("b", 2)]))]).unwrap();
}
