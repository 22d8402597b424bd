<?php
/**
 * Plugin Name: Imitated purge
 * Description: Stands in for Proxy Cache Purge, which Debian does not package. It sends the same two forms of request.
 */

function imitated_purge(string $target, string $method): void
{
    wp_remote_request('http://' . VHP_VARNISH_IP . $target, [
        'method' => 'PURGE',
        'headers' => ['Host' => getenv('SITE_HOST'), 'X-Purge-Method' => $method],
    ]);
}

// The real plugin also purges the post's archives and REST URLs.
add_action('post_updated', function (int $id): void {
    add_action('shutdown', function () use ($id): void {
        imitated_purge(wp_make_link_relative(get_permalink($id)), 'default');
        imitated_purge('/', 'default');
        imitated_purge('/feed/', 'default');
    });
});

add_action('admin_post_empty_cache', fn () => imitated_purge('/.*', 'regex'));
