---
# An upgrade may have left the group without a leader for a while.
- name: List the members
  ansible.builtin.command: berth cluster status --json
  delegate_to: "{{ berth_first_controller }}"
  register: berth_status
  until: berth_status.rc == 0
  retries: 100
  delay: 3
  changed_when: false

- name: Add this controller
  ansible.builtin.command:
    argv: [berth, cluster, add, "{{ berth_controller_address }}", --timeout, 5m]
  delegate_to: "{{ berth_first_controller }}"
  throttle: 1
  when: berth_controller_address not in berth_voters
  vars:
    berth_voters: "{{ (berth_status.stdout | from_json).members | rejectattr('role', 'eq', 'learner') | map(attribute='address') }}"
  changed_when: true

- name: Note this controller's address
  ansible.builtin.set_fact:
    berth_member: "{{ berth_controller_address }}"

- name: Tell the operator's client of every controller
  ansible.builtin.lineinfile:
    path: /root/.config/berth/operator-{{ berth_operator }}.toml
    regexp: ^controllers
    line: controllers = {{ berth_addresses | to_json }}
  vars:
    berth_addresses: "{{ groups['berth_controllers'] | map('extract', hostvars, 'berth_member') | select('defined') | list }}"
  when: berth_is_first
