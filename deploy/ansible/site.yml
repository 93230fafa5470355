---
# ansible-playbook -i inventory.ini site.yml -e berth_package=$PWD/berth_0.1.0_amd64.deb
- name: Deploy Berth
  hosts: berth_controllers:berth_agents:berth_login_nodes
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles: [berth]
