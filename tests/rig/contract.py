"""The contract: what every backend must pass.

The runner is one program everywhere, so its own logic needs testing on one backend only. A test is
here if it depends on what a backend supplies: confinement, the stream, the process tree or the
files. exempt.py has the promises that a backend does not make.
"""

# All of these files' tests, since each backend confines and cleans up in its own way.
FILES = ["test_isolation", "test_limits", "test_cleanup", "test_mounts", "test_scratch"]

# A job starts with what it was given and no more, and its end is reported as it was.
JOBS = """
    test_a_job_gets_a_terminal_that_it_controls
    test_a_job_inherits_three_descriptors_and_no_signal_state
    test_a_job_is_fed_polled_and_collected_later
    test_a_sandbox_its_token_and_its_jobs_survive
    test_a_streamed_job_can_be_inspected_signalled_and_cancelled
    test_arguments_variables_and_directory_arrive_exactly
    test_ctrl_c_at_a_terminal_reaches_the_job
    test_an_earlier_kill_for_memory_explains_no_later_ending
    test_each_way_to_end_has_its_own_status
    test_output_that_passes_through_another_process_is_whole
    test_what_python_has_printed_is_not_held_back
    test_metrics_have_real_use_latency_and_refused_egress
    test_use_is_measured
"""

# Whether or not the runner is PID 1, no process escapes its job.
PROCESSES = """
    test_a_caller_who_hangs_up_cancels_the_job
    test_a_fork_bomb_times_out
    test_a_job_that_stops_everything_cannot_stall_the_runner
    test_a_timeout_ends_every_process_of_the_job
    test_a_timeout_spares_other_jobs
    test_orphans_are_reaped
    test_what_a_timeout_would_have_stopped_lives_without_one
"""

# The stream to the runner carries much, in both directions, for many callers and for tunnels.
STREAM = """
    test_a_timeout_is_enforced_while_the_reader_is_stalled
    test_bytes_pass_whole_on_every_backend
    test_either_side_can_close_its_half_on_every_backend
    test_input_output_and_status_pass_through
    test_outputs_stay_apart_and_exact
    test_egress_takes_hosts_away
    test_a_credential_is_added_on_every_backend
    test_an_allowed_name_is_reached_and_no_other
    test_requests_streams_and_sockets_pass
    test_parallel_jobs_get_their_own_results
"""

# The API, the tools and jobs see the same files, whatever holds them.
STORAGE = """
    test_a_job_and_the_api_see_the_same_file
    test_a_mount_keeps_its_path_and_its_owner
    test_a_snapshot_is_one_instant
    test_a_snapshot_keeps_a_tree_and_each_later_change
    test_a_stop_answers_when_the_image_is_free
    test_a_policys_mount_is_not_dubious
    test_a_tree_goes_in_and_out_unchanged
    test_a_tree_passes_between_gnu_tar_and_the_archive_route
    test_a_workspace_outlives_a_killed_broker_and_is_its_tenants_alone
    test_an_upload_that_does_not_fit_changes_nothing
    test_edits_are_all_made_or_none_is
    test_files_are_listed_described_moved_and_deleted
    test_forks_start_alike_and_go_their_own_ways
    test_paths_are_resolved_as_in_host_mode
    test_the_limits_on_disk_are_real_and_larger_than_memory
    test_the_runners_own_reading_reaches_no_more_than_a_childs
    test_uploads_belong_to_the_job
    test_what_gnu_tar_writes_unpacks_as_it_would
    test_what_is_synced_or_acknowledged_survives_a_power_cut
"""

# Ordinary programs find what they need.
WORK = """
    test_a_c_program_is_compiled_and_run
    test_git_commits_and_clones
    test_python_has_threads_subprocesses_and_a_loopback
    test_python_runs_as_a_file_does
    test_a_folder_is_watched_while_its_request_lasts
    test_an_owner_needs_a_writable_root
    test_the_current_directory_and_home_are_writable
    test_the_user_and_the_host_have_names
"""

# A sandbox is listed, audited, made ahead and used again, and passes nothing on.
LIFE = """
    test_a_job_is_told_from_decision_to_end
    test_a_policys_mounts_are_left_as_they_are
    test_a_sandboxs_life
    test_each_is_used_once_and_replaced
    test_mounts_that_a_job_has_swapped_are_noticed
    test_nothing_of_it_outlives_the_server
    test_nothing_reaches_the_next_job
"""

TESTS = set((JOBS + PROCESSES + STREAM + STORAGE + WORK + LIFE).split())
