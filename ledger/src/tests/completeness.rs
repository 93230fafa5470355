//! G2: a booking has all that it asked for.

use super::*;

fn construct(resources: Resources, placement: Placement) -> Result<(), InvalidPlacement> {
    let queued = AllocationRecord::queued(AllocationId(1), submission(Kind::StreamedJob, resources), at(0));
    let record = AllocationRecord { phase: Phase::Booked(Arc::new(placement)), ..queued };
    let constructed = Allocation::new(record.clone()).map(drop);
    // The audit has a check of its own, which must agree, except that it accepts a booking that has too much.
    let is_reported =
        crate::audit::audit(&Fleet::default(), [&record]).violations.iter().any(|it| it.guarantee == "G2");
    let has_too_much = constructed.as_ref().is_err_and(|cause| cause.to_string().contains("but 0 were"));
    assert_eq!(is_reported, constructed.is_err() && !has_too_much, "{constructed:?}");
    constructed
}

#[test]
fn an_allocation_with_an_empty_list_of_gpus_cannot_be_constructed() {
    let (total, per_node, per_task) = (Some(1), Some(1), Some(1));
    for asked in
        [Gpus { total, ..Gpus::default() }, Gpus { per_node, ..Gpus::default() }, Gpus { per_task, ..Gpus::default() }]
    {
        let resources = Resources { gpus: Some(asked), ..Resources::default() };
        assert_eq!(construct(resources.clone(), placement(0, [share("a", 0, &[0])])), Ok(()));
        let refusal = construct(resources.clone(), placement(0, [share("a", 0, &[])]));
        assert_eq!(refusal.unwrap_err().to_string(), "on a it names 0 GPUs, but 1 were asked for");
        assert_eq!(
            construct(resources, placement(0, [])).unwrap_err().to_string(),
            "it names 0 nodes, but 1 were asked for"
        );
    }
}

#[test]
fn a_booking_has_exactly_what_was_asked() {
    let (one, plain) = (|| placement(0, [share("a", 0, &[0])]), || gpus(1));
    let names = |name: &str| [name.parse().unwrap()].into();
    let typed = Gpus { kind: Some("a100".parse().unwrap()), total: Some(1), ..Gpus::default() };
    for (resources, placement, cause) in [
        (gpus(2), one(), "1 GPUs, but 2"),
        (gpus(0), one(), "1 GPUs, but 0"),
        (gpus(2), placement(0, [share("a", 0, &[0, 0])]), "GPU GPU-a-0 twice"),
        (gpus(2), placement(0, [share("a", 0, &[0]), share("a", 1, &[1])]), "node a twice"),
        (Resources { gpus: Some(typed), ..plain() }, one(), "0 GPUs, but 1"),
        (Resources { tasks: Some(2), ..plain() }, one(), "1 tasks, but 2"),
        (Resources { cpus_per_task: Some(2), ..plain() }, one(), "1 CPUs, but 2"),
        (Resources { cpus_per_gpu: Some(3), ..plain() }, one(), "1 CPUs, but 3"),
        (Resources { memory: Some(Memory::PerGpu(1001)), ..plain() }, one(), "1000 MiB of memory, but 1001"),
        (Resources { nodes: Some(NodeRange { min: 2, max: 2 }), ..gpus(2) }, one(), "1 nodes, but 2"),
        (Resources { named_nodes: names("b"), ..plain() }, one(), "leaves out node b"),
        (Resources { excluded_nodes: names("a"), ..plain() }, one(), "uses node a"),
        (plain(), Placement { window: Window::starting(at(0), minutes(59)), ..one() }, "lasts 59m, but 1h"),
    ] {
        let refusal = construct(resources, placement).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal:?} should say {cause:?}");
    }
}

#[test]
fn apply_refuses_fewer_devices_than_asked() {
    let mut test = TestLedger::new();
    let id = test.submit(Kind::StreamedJob, gpus(2));
    assert_refused!(test.update(id, [book(placement(0, [share("a", 0, &[0])]))]), ApplyError::InvalidPlacement { .. });
}

#[test]
fn apply_refuses_devices_that_do_not_exist_or_are_out_of_service() {
    let mut test = TestLedger::new();
    assert_refused!(test.book(0, share("c", 0, &[])), ApplyError::DoesNotFit(FitError::UnknownNode(_)));
    assert_refused!(test.book(0, share("a", 0, &[2])), ApplyError::DoesNotFit(FitError::UnknownGpu { .. }));
    assert_refused!(test.book(0, share("a", 8, &[])), ApplyError::DoesNotFit(FitError::Mismatch(_)));
    assert_refused!(
        test.book(0, Share { cpus: 2, ..share("a", 0, &[]) }),
        ApplyError::DoesNotFit(FitError::Mismatch(_))
    );
    let edits: [fn(&mut Node); 7] = [
        |node| node.spec.reserved_cores.insert(0),
        |node| node.condition.silent = true,
        |node| node.condition.drain = Some("fan".into()),
        |node| node.condition.fault = Some("disk".into()),
        |node| node.condition.driver_fault = Some("no driver".into()),
        |node| drop(node.condition.gpu_faults.insert(uuid("a", 0), "lost".into())),
        |node| node.condition.strays.gpus = [uuid("a", 0)].into(),
    ];
    for edit in edits {
        test.put("a", edit).unwrap();
        assert_refused!(test.book(0, share("a", 0, &[0])), ApplyError::DoesNotFit(_));
    }
}
