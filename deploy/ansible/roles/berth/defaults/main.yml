---
# The .deb, on the machine that runs Ansible.
berth_package: "{{ undef(hint='set berth_package to the path of the .deb') }}"

# Where the CA is made, and where root is the operator. It is the cluster's first controller.
berth_first_controller: "{{ groups['berth_controllers'] | first }}"
berth_ca_folder: /root/berth-ca
berth_operator: admin

# How the others reach this controller.
berth_address: "{{ inventory_hostname }}"
berth_port: 7400

# Further lines of TOML for each daemon's settings file.
berth_controller_settings: ""
berth_agent_settings: ""
berth_login_settings: ""
