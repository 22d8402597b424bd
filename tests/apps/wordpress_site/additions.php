<?php
/**
 * Plugin Name: Additions
 * Description: What plugins commonly add to a site, and three faults for the checks to find.
 */

add_action('send_headers', function (): void {
    header('X-Request-Id: ' . ($_SERVER['HTTP_X_REQUEST_ID'] ?? wp_generate_uuid4()));
});

add_filter('the_content', fn (string $content): string => $content . match (get_queried_object()->post_name ?? '') {
    // WordPress gives all guests one nonce, for half a day.
    'page-34' => '<form method="post">' . wp_nonce_field('contact', '_wpnonce', false, false) . '</form>',
    'page-35' => '<script nonce="' . bin2hex(random_bytes(16)) . '"></script>',
    // Neither of these says that it goes by the visitor.
    'page-36' => '<p>You are ' . esc_html($_SERVER['HTTP_USER_AGENT']) . '</p>',
    'page-37' => '<p>You are ' . esc_html($_SERVER['HTTP_X_FORWARDED_FOR'] ?? '') . '</p>',
    default => '',
});

// As an importer writes: no hook runs, so nothing is purged.
add_action('admin_post_import_title', function (): void {
    global $wpdb;
    $wpdb->update($wpdb->posts, ['post_title' => $_POST['title']], ['ID' => (int) $_POST['id']]);
});
