"""The cases that do not run on the container and ssh backends, where the runner is a guest."""

# A hostile job can kill a runner that is not PID 1, and nothing is promised about isolation.
HOSTILE = """
    test_a_fork_bomb_times_out
    test_a_job_cannot_signal_or_read_the_runner
    test_a_job_cannot_starve_the_runner
    test_a_job_has_no_privilege_and_cannot_gain_any
    test_a_killed_runner_gives_sandbox_lost_with_the_cause
    test_a_job_that_stops_everything_cannot_stall_the_runner
    test_busy_processes_cannot_crowd_out_their_timeout
    test_each_sandbox_has_its_own_host_uid
    test_only_scratch_space_is_writable
    test_sandboxes_share_nothing
    test_seccomp_debug_adds_ptrace_but_not_on_the_runner
    test_the_hosts_network_is_out_of_reach
"""

# These ask for a limit or a mount. test_runtimes.py shows that such a request is refused there.
NEEDS_OUR_OWN = """
    test_a_dry_run_shows_the_settings_and_runs_nothing
    test_a_host_file_that_the_job_cannot_see_gets_a_hint
    test_a_mount_keeps_its_path_and_its_owner
    test_a_mount_that_has_become_a_link_is_refused
    test_a_runner_that_the_oom_killer_takes_is_reported_as_such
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

# A guest keeps the place's own HOME, user and host names, as test_runtimes.py shows.
FURNISHED_BY_US = """
    test_the_current_directory_and_home_are_writable
    test_the_user_and_the_host_have_names
"""

EXEMPT = set((HOSTILE + NEEDS_OUR_OWN + FURNISHED_BY_US).split())
