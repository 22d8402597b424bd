<?php
// Makes the tables, the editor and the pages that sites.py describes. Usage: seed.php ROOT USER PASSWORD

[, $root, $login, $password] = $argv;
$_SERVER['HTTP_HOST'] = getenv('SITE_HOST');
define('WP_INSTALLING', true);
require "$root/wp-load.php";
require ABSPATH . 'wp-admin/includes/upgrade.php';

$author = wp_install('A test site', $login, 'editor@example.com', true, '', $password)['user_id'];
$wp_rewrite->set_permalink_structure('/%postname%/');
delete_option('rewrite_rules');

$add = fn (string $slug, string $title, string $status): int => wp_insert_post([
    'post_author' => $author,
    'post_name' => $slug,
    'post_title' => $title,
    'post_content' => 'Some text.',
    'post_status' => $status,
    // Posts of one second have no fixed order in a list.
    'post_date' => date('Y-m-d H:i:s', strtotime('2024-01-01') - 60 * (int) substr($slug, strlen('page-'))),
]);
$ids = array_map(fn (int $n): int => $add("page-$n", "Page $n.", 'publish'), range(0, 39));
$add('private', 'Staff only', 'private');

echo json_encode(['version' => "WordPress $wp_version on PHP " . PHP_VERSION, 'ids' => $ids]);
