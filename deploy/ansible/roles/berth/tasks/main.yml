---
- name: Copy the package
  ansible.builtin.copy:
    src: "{{ berth_package }}"
    dest: /var/cache/berth.deb
    mode: "0644"

# An upgrade restarts a controller, and the others must keep their majority.
- name: Install it on the controllers, one at a time
  ansible.builtin.include_tasks: install_controller.yml
  loop: "{{ groups['berth_controllers'] }}"
  loop_control: { loop_var: berth_turn }
  when: berth_turn == inventory_hostname

- name: Install it elsewhere
  ansible.builtin.apt:
    deb: /var/cache/berth.deb
  when: not berth_is_controller

- name: Found the cluster
  ansible.builtin.import_tasks: found.yml
  when: berth_is_first

- name: Run the other controllers
  ansible.builtin.include_tasks: daemon.yml
  vars: { berth_role: controller }
  when: berth_is_controller and not berth_is_first

- name: Add them to the group
  ansible.builtin.import_tasks: members.yml
  when: berth_is_controller

- name: Run the agents
  ansible.builtin.include_tasks: daemon.yml
  vars: { berth_role: agent }
  when: "'berth_agents' in group_names"

- name: Run the login nodes
  ansible.builtin.include_tasks: daemon.yml
  vars: { berth_role: login }
  when: "'berth_login_nodes' in group_names"
