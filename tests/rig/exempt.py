"""The cases that do not run on the container and ssh backends, where the runner is a guest;
and those that do not run on vm, under gVisor, in pods or in a writable root.
"""

# A hostile job can kill a runner that is not PID 1, and nothing is promised about isolation.
HOSTILE = """
    test_a_fork_bomb_times_out
    test_a_job_cannot_signal_or_read_the_runner
    test_a_job_cannot_lower_the_runners_priority_or_limits
    test_a_job_has_no_privilege_and_cannot_gain_any
    test_a_killed_runner_gives_sandbox_lost_with_the_cause
    test_a_job_that_stops_everything_cannot_stall_the_runner
    test_busy_processes_end_within_the_runners_grace
    test_each_sandbox_has_its_own_host_uid
    test_only_scratch_space_is_writable
    test_sandboxes_share_nothing
    test_seccomp_debug_adds_ptrace_but_not_on_the_runner
    test_the_hosts_network_is_out_of_reach
"""

# These ask for a limit or a mount. test_runtimes.py shows that such a request is refused there.
NEEDS_OUR_OWN = """
    test_a_file_that_is_nearly_all_hole_costs_only_its_data
    test_what_does_not_fit_is_named
    test_a_busy_job_that_ends_after_its_deadline_has_timed_out
    test_a_dry_run_shows_the_settings_and_runs_nothing
    test_a_host_file_that_the_job_cannot_see_gets_a_hint
    test_a_limit_that_a_child_met_is_named
    test_a_mount_keeps_its_path_and_its_owner
    test_a_mount_that_has_become_a_link_is_refused
    test_a_runner_that_the_oom_killer_takes_is_reported_as_such
    test_an_earlier_kill_for_memory_explains_no_later_ending
    test_an_upload_that_does_not_fit_changes_nothing
    test_cpu_time_is_limited
    test_disk_is_the_size_of_the_workspace
    test_full_scratch_space_leaves_room_to_clear_it
    test_mounts_are_read_only_unless_writable
    test_one_jobs_want_of_memory_is_not_blamed_on_another
    test_open_files_are_limited
    test_out_of_memory_is_named_and_not_guessed
    test_root_must_be_asked_for_and_keeps_the_other_restrictions
    test_run_on_a_server_can_only_tighten
    test_serve_with_no_policy_takes_runs_flags
    test_the_pids_limit_is_named
    test_the_runner_outlives_workers_that_outgrow_the_memory_together
"""

# A guest keeps the place's own HOME, terminals, user and host names, as test_runtimes.py shows.
FURNISHED_BY_US = """
    test_a_sandbox_has_at_most_256_terminals
    test_a_tilde_is_the_home
    test_the_current_directory_and_home_are_writable
    test_the_user_and_the_host_have_names
"""

EXEMPT = set((HOSTILE + NEEDS_OUR_OWN + FURNISHED_BY_US).split())

# These look for a job among the host's processes. test_vm.py looks for QEMU there.
SEEN_FROM_THE_HOST = """
    test_a_job_that_stops_everything_cannot_stall_the_runner
    test_a_killed_launcher_takes_its_sandbox_along
    test_a_killed_run_leaves_nothing
    test_a_killed_runner_gives_sandbox_lost_with_the_cause
    test_a_runner_that_the_oom_killer_takes_is_reported_as_such
    test_all_that_a_removed_key_started_ends
    test_each_sandbox_has_its_own_host_uid
    test_nothing_outlives_the_monitor
    test_removal_answers_once_the_sandbox_is_gone
"""

# Another kernel has its own terminals, sockets and FIFOs, and is not told of the host's renames.
NEEDS_THE_HOSTS_KERNEL = """
    test_a_configuration_that_the_host_replaces_is_not_left_open
    test_a_sandbox_has_at_most_256_terminals
    test_a_socket_or_a_fifo_is_open_only_if_it_is_the_mount
"""

NEEDS_REUSE = """
    test_a_policys_mounts_are_left_as_they_are
    test_mounts_that_a_job_has_swapped_are_noticed
    test_nothing_reaches_the_next_job
"""

# These need what a VM refuses (`scratch`, root, nested mounts), or /workspace in a tmpfs or image.
NOT_OF_A_VM = """
    test_a_stop_answers_when_the_image_is_free
    test_disk_is_the_size_of_the_workspace
    test_a_size_that_is_set_is_that_places_own
    test_space_that_the_profile_did_not_divide_is_shared
    test_root_must_be_asked_for_and_keeps_the_other_restrictions
    test_the_limits_on_disk_are_real_and_larger_than_memory
    test_the_runners_own_reading_reaches_no_more_than_a_childs
    test_what_is_mounted_by_its_own_name_is_writable
    test_what_is_synced_or_acknowledged_survives_a_power_cut
"""

# An emulated VM does not start on a twentieth of a CPU.
TOO_SLOW_EMULATED = """
    test_a_busy_job_that_ends_after_its_deadline_has_timed_out
    test_busy_processes_end_within_the_runners_grace
"""

EXEMPT_WHEN_EMULATED = set(TOO_SLOW_EMULATED.split())
OF_ANOTHER_KERNEL = SEEN_FROM_THE_HOST + NEEDS_THE_HOSTS_KERNEL + NEEDS_REUSE
EXEMPT_IN_VM = set((OF_ANOTHER_KERNEL + NOT_OF_A_VM + TOO_SLOW_EMULATED).split())

# gVisor does not shield PID 1, count files or refused forks, or take root; and the OOM killer takes
# it whole. test_gvisor.py shows what holds instead.
NEEDS_LINUX = """
    test_a_fork_bomb_times_out
    test_a_job_cannot_signal_or_read_the_runner
    test_a_limit_that_a_child_met_is_named
    test_an_earlier_kill_for_memory_explains_no_later_ending
    test_full_scratch_space_leaves_room_to_clear_it
    test_one_jobs_want_of_memory_is_not_blamed_on_another
    test_out_of_memory_is_named_and_not_guessed
    test_root_must_be_asked_for_and_keeps_the_other_restrictions
    test_the_pids_limit_is_named
    test_the_runner_outlives_workers_that_outgrow_the_memory_together
"""

# These use a part of /proc or /dev, a call, an errno or a count of CPU time that gVisor lacks.
OBSERVES_LINUX = """
    test_a_job_cannot_lower_the_runners_priority_or_limits
    test_a_job_gets_a_terminal_that_it_controls
    test_a_job_has_no_privilege_and_cannot_gain_any
    test_a_job_inherits_three_descriptors_and_no_signal_state
    test_a_write_makes_parents_keeps_the_mode_and_follows_links
    test_busy_processes_end_within_the_runners_grace
    test_cpu_time_is_limited
    test_the_runners_own_reading_reaches_no_more_than_a_childs
"""

# A private engine does not see the host's new mounts. test_gvisor.py's server joins it.
NEEDS_SHARED_MOUNTS = """
    test_a_kept_workspace_gets_them_once
    test_a_kept_workspace_outlasts_its_snapshot_and_the_server
    test_the_home_is_kept_with_the_workspace
    test_a_stop_answers_when_the_image_is_free
    test_a_workspace_outlives_a_killed_broker_and_is_its_tenants_alone
    test_the_limits_on_disk_are_real_and_larger_than_memory
    test_what_is_synced_or_acknowledged_survives_a_power_cut
"""

EXEMPT_IN_GVISOR = set(
    (OF_ANOTHER_KERNEL + NEEDS_LINUX + OBSERVES_LINUX + NEEDS_SHARED_MOUNTS).split()
)

# A pod has no mount of the server's and no root, and these have one.
NEEDS_MOUNTS = """
    test_a_configuration_that_the_host_replaces_is_not_left_open
    test_a_host_file_that_the_job_cannot_see_gets_a_hint
    test_a_job_cannot_tell_git_to_run_a_program
    test_a_mount_keeps_its_path_and_its_owner
    test_a_mount_that_has_become_a_link_is_refused
    test_a_socket_or_a_fifo_is_open_only_if_it_is_the_mount
    test_mounts_are_read_only_unless_writable
    test_no_setuid_or_setgid_program_is_left
    test_nor_through_a_command_or_husky
    test_nor_through_what_its_configuration_names
    test_root_must_be_asked_for_and_keeps_the_other_restrictions
    test_serve_with_no_policy_takes_runs_flags
    test_what_is_mounted_by_its_own_name_is_writable
"""

# A pod's volumes are no images, and have no limit on files. test_pods.py tries their sizes.
NEEDS_OUR_VOLUMES = """
    test_a_stop_answers_when_the_image_is_free
    test_full_scratch_space_leaves_room_to_clear_it
    test_the_limits_on_disk_are_real_and_larger_than_memory
    test_what_is_synced_or_acknowledged_survives_a_power_cut
"""

# No launcher can reach a pod's cgroup, or choose how its terminals are mounted.
NEEDS_THE_NODE = """
    test_a_sandbox_has_at_most_256_terminals
    test_busy_processes_end_within_the_runners_grace
"""

EXEMPT_IN_PODS = set((NEEDS_REUSE + NEEDS_MOUNTS + NEEDS_OUR_VOLUMES + NEEDS_THE_NODE).split())

# Jobs are root there, with a few capabilities, and write the root. test_writable_root.py shows what
# holds instead.
NEEDS_A_READ_ONLY_ROOT = """
    test_a_job_has_no_privilege_and_cannot_gain_any
    test_only_scratch_space_is_writable
    test_root_must_be_asked_for_and_keeps_the_other_restrictions
"""

EXEMPT_IN_WRITABLE_ROOT = set((NEEDS_REUSE + NEEDS_A_READ_ONLY_ROOT).split())
