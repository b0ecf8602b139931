//! Tests against real GlusterFS. They need root, so `cargo test` ignores them. `tests/real` runs them.
//!
//! Each runs one script of `scenarios/` in a lab of its own, after `prelude.sh`.

#[path = "../conformance.rs"]
mod conformance;

use std::path::Path;
use std::process::Command;

use bricklog::backends::{GlusterDestination, RemoteDestination, Ssh};

/// It ends a scenario that hangs. On two slow cores, the longest takes half of this.
const SECONDS_ALLOWED: &str = "840";

/// Stops the lab, and with it every process that the script started.
struct Lab(tempfile::TempDir);

fn lab_command(action: &str, lab: &Path) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/lab/gluster-lab"));
    command.arg(action).arg(lab);
    command
}

impl Drop for Lab {
    fn drop(&mut self) {
        lab_command("down", self.0.path()).status().ok();
    }
}

fn run(scenario: &str, arguments: &str) {
    let lab = Lab(tempfile::Builder::new().prefix("lab").tempdir_in("/var/tmp").unwrap());
    let is_up = lab_command("up", lab.0.path()).status().unwrap().success();
    assert!(is_up, "the lab needs root, /dev/fuse and glusterfs-server");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gluster");
    // Not a pipe, which a worker that is left running would hold open.
    let log = lab.0.path().join("scenario.log");
    let file = std::fs::File::create(&log).unwrap();
    let status = lab_command("in", lab.0.path())
        .args(["timeout", SECONDS_ALLOWED, "env"])
        .arg(format!("BASH_ENV={}", folder.join("prelude.sh").display()))
        .arg("bash")
        .arg(folder.join(format!("scenarios/{scenario}.sh")))
        .args(arguments.split_whitespace())
        .env("BRICKLOG", env!("CARGO_BIN_EXE_bricklog"))
        .env("TESTS", std::env::current_exe().unwrap())
        .stdout(file.try_clone().unwrap())
        .stderr(file)
        .status()
        .unwrap();
    let output = String::from_utf8_lossy(&std::fs::read(log).unwrap()).into_owned();
    assert!(status.success(), "{scenario} {arguments}: {status}\n{output}");
}

/// The scenario makes the volumes, and runs this test again inside its lab.
#[test]
#[ignore = "needs root and GlusterFS"]
fn volumes_and_ssh_conform() {
    let Ok(lab) = std::env::var("LAB") else { return run("conformance", "") };
    let (mut ssh, login) = (Ssh::default(), "root@lab:22".parse().unwrap());
    ssh.remote_command = env!("CARGO_BIN_EXE_bricklog").into();
    let (near, far) = ("lab:near".parse().unwrap(), "far".parse().unwrap());
    let path = Path::new(&lab).join("it's a $(mirror)");
    conformance::check(|| Box::new(GlusterDestination::open(&near).unwrap()));
    conformance::check(|| Box::new(RemoteDestination::volume(&ssh, &login, &far).unwrap()));
    conformance::check(|| Box::new(RemoteDestination::directory(&ssh, &login, &path).unwrap()));
}

#[cfg(feature = "s3")]
#[test]
#[ignore = "needs root and MinIO"]
fn s3_conforms() {
    use bricklog::backends::{S3Destination, Target};
    if std::env::var("LAB").is_err() {
        return run("s3_conformance", "");
    }
    // Anywhere but in its scenario, this would write to whichever account the environment leads to.
    assert_eq!(std::env::var("AWS_ENDPOINT_URL").unwrap(), "http://127.0.0.1:9000");
    assert_eq!(std::env::var("AWS_ACCESS_KEY_ID").unwrap(), "lab-key-id");
    assert_eq!(std::env::var_os("AWS_ENDPOINT_URL_S3"), None);
    for address in ["s3://bucket/a b/c", "s3://whole"] {
        let Ok(Target::S3(path)) = Target::parse(address.as_ref()) else { panic!("{address}") };
        conformance::check(|| Box::new(S3Destination::open(&path).unwrap()));
    }
}

#[test]
#[ignore = "needs root, GlusterFS and the repository's history"]
fn old_and_new_releases_work_together() {
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/lab/build-released"));
    let built = build.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    run("mixed_releases", str::from_utf8(&built.stdout).unwrap());
}

macro_rules! scenarios {
    ($($test:ident: $scenario:literal $arguments:literal;)*) => {$(
        #[test]
        #[ignore = "needs root, GlusterFS and the servers that lab/install-tools installs"]
        fn $test() {
            run($scenario, $arguments);
        }
    )*};
}

/// What `.ci/run` runs: the main paths, by scenarios that are quick and hold on a busy machine.
mod gate {
    use super::run;

    scenarios! {
        the_readme_mirrors_three_hosts: "readme" "";
        known_faults_are_ruled_out_on_three_bricks: "faults" "3";
        kind_disperse: "kinds" "3 disperse 3 redundancy 1";
        gaps_in_the_log_are_closed: "gaps" "";
        a_damaged_state_or_mirror_is_mended: "repair" "";
        link_files_and_twins_empty_no_copy: "false_copies" "";
        security_xattrs_arrive_from_one_brick: "security" "1";
        addresses_are_taken_as_users_mean_them: "addresses" "";
        s3_parks_only_the_keys_that_are_refused: "s3_keys" "";
        a_file_of_events_has_each_once_and_metrics_are_served: "jsonl" "";
        a_shard_is_listed_as_its_file: "blocks" "";
    }
}

scenarios! {
    lists_of_changes_keep_a_copy_equal_on_one_brick: "changes" "1";
    lists_of_changes_keep_a_copy_equal_on_three_bricks: "changes" "3";
    lists_of_changes_keep_a_copy_equal_on_replicas: "changes" "3 replica 3";
    a_rename_with_a_nil_parent_is_followed: "nil_parents" "";
    a_rebalance_is_no_deletion_in_a_list: "unlinks" "";
    glusterfind_prints_the_same_lines: "glusterfind" "";
    pruning_spares_every_consumer: "prune" "";
    following_gives_each_record_once: "follow" "";
    the_mirror_is_exact_on_one_brick: "exact" "1";
    the_mirror_is_exact_on_three_bricks: "exact" "3";
    known_faults_are_ruled_out_on_one_brick: "faults" "1";
    workloads_survive_kills_on_one_brick: "workloads" "1";
    workloads_survive_kills_on_three_bricks: "workloads" "3";
    a_restart_copies_nothing_twice: "resume" "";
    a_lasting_failure_is_parked_and_the_rest_goes_on: "parking" "";
    checkpoints_and_status_tell_the_truth: "checkpoints" "";
    a_rebalance_changes_nothing: "rebalance" "";
    what_is_unfit_is_refused: "refusals" "";
    a_full_or_missing_disk_pauses_the_worker: "outages" "";
    options_do_what_they_say: "options" "";
    the_examples_run: "embedded" "";
    an_indexer_and_a_cursor_see_each_name_once: "indexer" "";
    kind_distribute: "kinds" "3";
    kind_replica: "kinds" "3 replica 3";
    kind_arbiter: "kinds" "3 replica 3 arbiter 1";
    kind_distributed_replicate: "kinds" "6 replica 3";
    shards_on_distribute: "shards" "2";
    shards_on_disperse: "shards" "3 disperse 3 redundancy 1";
    distribute_changes_shape: "reshape" "1";
    distributed_replicate_changes_shape: "reshape" "3";
    a_brick_that_left_is_drained: "drain" "";
    a_distribute_brick_that_is_down_deletes_nothing: "brick_down" "";
    a_handle_on_one_stale_replica_holds_no_checkpoint: "stale_handle" "";
    removals_after_a_crash_are_accounted_for: "accounted" "directory";
    removals_after_a_crash_are_accounted_for_on_a_secondary: "accounted" "gluster";
    a_stale_replica_is_never_believed: "heal" "3 replica 3";
    a_stale_fragment_is_never_believed: "heal" "3 disperse 3 redundancy 1";
    a_secondary_keeps_gfids_through_kills_and_outages: "secondary" "off";
    a_sharded_secondary_keeps_gfids_through_kills_and_outages: "secondary" "on";
    a_file_gets_a_former_name_back_on_a_secondary: "returning_names" "3";
    a_file_gets_a_former_name_back_on_a_replicated_secondary: "returning_names" "3 replica 3";
    a_half_made_directory_on_a_secondary_is_mended: "half_made" "";
    a_mirror_over_ssh_survives_its_link: "ssh" "";
    bricks_on_other_hosts_are_read_over_ssh: "hosts" "";
    both_volumes_lose_a_subvolume_during_the_sync: "remove_both" "";
    a_faulty_stock_pair_is_taken_over_and_handed_back: "takeover" "";
    s3_holds_what_rclone_reads_back: "s3" "";
    s3_survives_kills_throttling_and_outages: "s3_faults" "";
    s3_with_object_lock_is_mirrored: "s3_lock" "";
    nats_misses_no_event_through_kills: "nats" "";
    nats_replicas_miss_no_event: "nats_replicas" "nats-server";
    nats_replicas_of_a_current_server_miss_no_event: "nats_replicas" "nats-server-current";
    servers_are_reached_over_tls_only_if_they_are_trusted: "tls" "";
    a_killed_mount_hangs_no_other_client: "killed_mount" "";
    a_hung_disk_is_reported_and_sigterm_works: "hung_disk" "";
    a_hung_mount_of_the_primary_is_replaced: "hung_mount" "primary";
    a_hung_mount_of_a_secondary_is_replaced: "hung_mount" "gluster";
    a_hung_mount_at_the_far_end_is_replaced: "hung_mount" "gluster+ssh";
    mishaps_on_replicas: "mishaps" "3 replica 3";
    mishaps_on_disperse: "mishaps" "3 disperse 3 redundancy 1";
    a_copy_marked_bad_is_never_read_on_replica_2: "bitrot" "2 replica 2";
    a_copy_marked_bad_is_never_read_on_replica_3: "bitrot" "3 replica 3";
    one_disks_errors_park_nothing_on_replica_2: "disk_errors" "2 replica 2";
    one_disks_errors_park_nothing_on_replica_3: "disk_errors" "3 replica 3";
    what_goes_to_the_trash_is_deleted: "trash" "";
    ignored_deletes_leave_a_tree_in_place: "ignore_deletes" "";
    squashing_spares_the_workers_mounts: "root_squash" "";
    volume_options_work_or_are_refused_by_name: "volume_options" "";
    a_rollover_time_can_have_a_unit: "rollover_unit" "";
    a_cluster_on_ipv6_alone_is_mirrored: "ipv6" "";
    times_before_1970_on_one_brick: "old_times" "1";
    times_before_1970_on_two_bricks: "old_times" "2";
    a_full_bricks_silence_is_a_gap: "full_brick" "";
    what_a_brick_loses_in_a_power_cut_leaves_the_mirror: "power_cut" "brick";
    a_power_cut_that_takes_the_worker_too_is_noticed: "power_cut" "both";
    a_file_that_never_rests_stops_no_checkpoint: "growing_log" "";
    a_stopped_host_holds_up_nothing: "slow_host" "";
    a_restart_is_made_good_by_a_scan: "scan" "restart";
    a_rescan_finds_what_is_never_logged: "scan" "unlogged";
    a_long_copy_resumes_in_a_directory: "long_copy" "ssh";
    a_long_copy_resumes_in_a_secondary: "long_copy" "gluster+ssh";
    a_large_file_is_changed_in_a_clone: "clone" "";
    no_content_passes_through_the_mount_with_an_arbiter: "no_mount_reads" "arbiter 1";
    no_content_passes_through_the_mount_with_the_bricks_own_mtimes: "no_mount_reads" "";
    s3_goes_on_beside_the_move_of_a_large_directory: "s3_move" "";
    each_checkpoint_is_restored_from_a_directory: "undo" "directory";
    each_checkpoint_is_restored_over_ssh: "undo" "ssh";
    each_checkpoint_is_restored_from_a_secondary: "undo" "gluster+ssh";
    the_accidents_of_the_manual_are_undone: "accidents" "";
    what_is_kept_fills_a_disk_or_gives_way: "kept_space" "";
    the_runbook_works: "runbook" "";
    a_failback_keeps_what_was_unsent_and_reads_only_changes: "failback" "";
    standbys_take_over_a_directory: "standby" "ssh";
    standbys_take_over_a_secondary: "standby" "gluster";
    standbys_take_over_a_secondary_over_ssh: "standby" "gluster+ssh";
    a_secondary_is_reached_without_its_named_host: "other_hosts" "gluster";
    a_secondary_is_reached_over_ssh_without_its_named_host: "other_hosts" "gluster+ssh";
    a_lost_state_is_rebuilt_without_reading_content: "lost_state" "";
    no_byte_changes_after_a_promotion: "promote" "";
    verify_resumes_lists_hashes_and_ignores_what_changes: "verify" "";
    a_subtree_follows_renames_across_its_edge: "subdir" "";
    the_doctor_tells_every_problem_and_changes_nothing: "doctor" "";
    a_service_reloads_shows_progress_and_feeds_its_watchdog: "service" "";
    a_whole_volume_is_pruned_on_all_its_hosts: "prune_volume" "";
    an_old_kernel_is_enough: "old_kernel" "";
    the_tutorial_works_from_the_package: "tutorial" "";
    a_renamed_index_is_followed: "renamed_index" "";
    a_disk_that_cannot_hold_everything_gets_the_content: "poor_disks" "";
    a_far_end_need_not_be_root: "no_owner" "";
    a_retry_does_not_hide_a_failed_flush: "failed_flush" "";
    security_xattrs_arrive_from_disperse: "security" "3 disperse 3 redundancy 1";
    gsyncds_marks_stay_where_moving_them_would_lose_writes: "sharded_pair" "";
}
